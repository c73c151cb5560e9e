//! A plain reboot, end to end.

use crate::harness::*;

#[test]
fn without_drainhold_a_reboot_leaves_the_volume_attached() {
    let lab = Lab::new();
    let [a, _b] = lab.nodes();
    lab.database("db");
    lab.wait_until_running();

    let shutdown = a.reboot();

    shutdown.assert_never("nothing unstages the volume", "a unstaged db");
    shutdown.assert_never("nothing detaches the volume", "a detaching db");
    assert_eq!(lab.attached_to("db"), [a.name()], "the volume is still attached to the node that went down");
    lab.timeline().assert_never("the database never reaches the other node", "b started db-0");
}
