//! Shutdowns as newer versions of systemd announce and cancel them.

use rustix::process::Signal;

use crate::fakes::{Call, Machine, until};

fn until_back_in_service(machine: &Machine) {
    until("the node is restored", || machine.cluster.get().is_restored());
    machine.until_armed();
    assert_eq!(machine.locks(), 1);
}

#[test]
fn a_shutdown_that_is_announced_twice_drains_once() {
    let mut machine = Machine::armed();
    machine.begin_shutdown("reboot");
    assert_eq!(machine.until_let_go()["trigger"], "shutdown");
    until("the wall message is out", || machine.log().contains("drainhold proceed"));
    machine.stop_the_system();

    assert_eq!(machine.outcomes(), ["drained"]);
    assert_eq!(machine.log().matches("drainhold proceed").count(), 1);
    let cluster = machine.cluster.get();
    assert_eq!(cluster.evicted, ["db", "web"]);
    assert_eq!(cluster.count(|call| call.body["reason"] == "DrainStarted"), 1);
    assert!(cluster.is_cordoned() && cluster.attachments.is_empty());
}

#[test]
fn a_soft_reboot_is_restored_once_the_kubelet_is_back_and_is_neither_cancelled_nor_missed() {
    let mut machine = Machine::armed();
    machine.begin_shutdown("soft-reboot");
    machine.until_let_go();
    machine.stop_the_system();
    machine.cluster.get().kubelet_is_down = true;

    machine.arm();
    until("it has waited for the Lease", || machine.cluster.get().count(|call| call.path.contains("/leases/")) >= 2);
    assert!(machine.cluster.get().is_cordoned());
    machine.cluster.get().kubelet_is_down = false;
    until_back_in_service(&machine);
    assert_eq!(machine.outcomes(), ["drained"]);
}

#[test]
fn a_delay_that_is_cancelled_in_silence_restores_the_node_and_keeps_its_one_lock() {
    let machine = Machine::armed();
    machine.kubelet.get().pods_hang = true;
    machine.begin_shutdown("poweroff");
    until("the database is evicted", || !machine.cluster.get().evicted.is_empty());
    assert!(machine.cluster.get().is_cordoned());

    machine.power.get().preparing = false;
    until_back_in_service(&machine);
    until("the report says so", || machine.outcomes() == ["cancelled"]);
    assert_eq!(machine.power.get().locks_taken, 1);

    machine.kubelet.get().pods_hang = false;
    machine.begin_shutdown("poweroff");
    machine.until_let_go();
    until("the next shutdown has drained", || machine.outcomes() == ["cancelled", "drained"]);
}

#[test]
fn a_delay_that_is_cancelled_after_letting_go_restores_the_node_and_locks_again() {
    let machine = Machine::armed();
    machine.begin_shutdown("poweroff");
    assert_eq!(machine.until_let_go()["outcome"], "drained");

    machine.power.get().preparing = false;
    until_back_in_service(&machine);
    until("the report says so", || machine.outcomes() == ["cancelled"]);
    assert_eq!(machine.power.get().locks_taken, 2);
}

#[test]
fn loginds_signal_from_another_program_drains_nothing() {
    let machine = Machine::armed();
    machine.imitate_logind();
    // A reload asks logind, whose answer queues behind those signals.
    let looks = machine.power.get().looks;
    machine.signal(Signal::HUP);
    until("logind was asked again", || machine.power.get().looks > looks);
    // The loop answers an order only after what it had heard before.
    assert_eq!(machine.run("proceed").code, 1);

    machine.until_armed();
    assert!(!machine.log().contains("drain began"));
    assert_eq!(machine.cluster.get().count(Call::is_eviction), 0);
    assert!(machine.cluster.get().is_restored());
}

#[test]
fn an_armed_daemon_keeps_no_connection_to_the_api_server() {
    let machine = Machine::armed();
    until("the first connection is closed", || machine.cluster.get().open_connections() == 0);
    assert_eq!(machine.run("drain").code, 0);
    assert_eq!(machine.run("restore").code, 0);
    until("the drain's connections are closed", || machine.cluster.get().open_connections() == 0);
}
