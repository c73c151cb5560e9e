//! What the storage log implies: the state of one node's pods and volumes at a moment.

use std::collections::BTreeSet;

use super::Timeline;

#[derive(Default)]
pub struct Replay {
    pub running: BTreeSet<String>,
    pub staged: BTreeSet<String>,
    pub attached: BTreeSet<String>,
    /// When a detach began of a volume that was still staged on the running node, and which.
    pub unsafe_detaches: Vec<(f64, String)>,
}

/// In seconds since 1970, as the storage log has it.
pub fn now() -> f64 {
    jiff::Timestamp::now().as_duration().as_secs_f64()
}

impl Timeline {
    /// That node at that time. The timeline must begin before the node's first pod.
    pub fn replay(&self, node: &str, until: f64) -> Replay {
        let mut state = Replay::default();
        for (time, event) in self.timed_events().filter(|(time, _)| *time <= until) {
            let words: Vec<&str> = event.split(' ').collect();
            match words.strip_prefix(&[node]).unwrap_or_default() {
                ["started", pod] => _ = state.running.insert((*pod).to_owned()),
                ["stopped", pod] => _ = state.running.remove(*pod),
                ["staged", volume] => _ = state.staged.insert((*volume).to_owned()),
                ["unstaged", volume] => _ = state.staged.remove(*volume),
                ["attached", volume] => _ = state.attached.insert((*volume).to_owned()),
                ["detached", volume] => _ = state.attached.remove(*volume),
                ["detaching", volume] if state.staged.contains(*volume) => {
                    state.unsafe_detaches.push((time, (*volume).to_owned()));
                }
                ["off"] => (state.running, state.staged) = Default::default(),
                _ => {}
            }
        }
        state
    }
}
