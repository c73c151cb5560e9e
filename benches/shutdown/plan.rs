//! What is compared, in which order, and at which phase of the kubelet's status report.

use clap::ValueEnum;
use fastrand::Rng;
use serde::{Deserialize, Serialize};

/// The kubelet's 10 s, and on average half of its 4% jitter.
pub const STATUS_PERIOD: f64 = 10.2;
const STRATA: usize = 5;

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    Poweroff,
    Kubelet,
    KubectlDrain,
    Drainhold,
    EarlyRelease,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    #[value(name = "110-pods")]
    #[serde(rename = "110-pods")]
    Large,
    #[value(name = "30-pods")]
    #[serde(rename = "30-pods")]
    Small,
    Budgets,
    Empty,
}

impl Method {
    pub fn title(self) -> &'static str {
        match self {
            Self::Poweroff => "plain poweroff",
            Self::Kubelet => "kubelet's graceful shutdown",
            Self::KubectlDrain => "`kubectl drain` and a wait",
            Self::Drainhold => "drainhold",
            Self::EarlyRelease => "drainhold with `early_release`",
        }
    }

    pub fn is_drainhold(self) -> bool {
        matches!(self, Self::Drainhold | Self::EarlyRelease)
    }
}

impl Workload {
    pub fn title(self) -> &'static str {
        match self {
            Self::Large => "110 pods, 30 volumes",
            Self::Small => "30 pods, 10 volumes",
            Self::Budgets => "6 pods, 6 volumes, 3 disruption budgets",
            Self::Empty => "an empty node",
        }
    }

    pub fn pods(self) -> usize {
        match self {
            Self::Large => 110,
            Self::Small => 30,
            Self::Budgets | Self::Empty => self.volumes(),
        }
    }

    /// Each has a pod of its own.
    pub fn volumes(self) -> usize {
        match self {
            Self::Large => 30,
            Self::Small => 10,
            Self::Budgets => 6,
            Self::Empty => 0,
        }
    }

    /// Each round begins with another method. An empty node only shows drainhold's own delay.
    pub fn methods(self, round: usize) -> Vec<Method> {
        let mut methods = if self == Self::Empty { vec![Method::Drainhold] } else { Method::value_variants().to_vec() };
        let turn = round % methods.len();
        methods.rotate_left(turn);
        methods
    }
}

/// Seconds after a status report. Every five rounds, counted from 1, have one phase in each fifth of the period.
pub fn phase(seed: u64, round: usize) -> f64 {
    let mut rng = Rng::with_seed(seed);
    let cycles = std::iter::repeat_with(|| {
        let mut phases: Vec<f64> = (0..STRATA).map(|stratum| (stratum as f64 + rng.f64()) / STRATA as f64).collect();
        rng.shuffle(&mut phases);
        phases
    });
    cycles.flatten().nth(round - 1).unwrap() * STATUS_PERIOD
}
