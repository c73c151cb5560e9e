//! The runs as Markdown: medians with their ranges, and each target with its verdict.

use clap::ValueEnum;

use crate::measure::{Figure, Run, median};
use crate::plan::{Method, Workload};

/// The runs of one method on one workload.
pub struct Series<'a>(Vec<&'a Run>);

impl<'a> Series<'a> {
    pub fn of(runs: &'a [Run], workload: Workload, method: Method) -> Self {
        Self(runs.iter().filter(|run| run.workload == workload && run.method == method).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn values(&self, figure: Figure) -> Vec<f64> {
        self.0.iter().filter_map(|run| run.figures.get(&figure).copied()).collect()
    }

    /// A run in which it never happened counts as the slowest.
    pub fn median(&self, figure: Figure) -> Option<f64> {
        let mut values = self.values(figure);
        values.resize(self.0.len(), f64::INFINITY);
        median(&values).filter(|median| median.is_finite())
    }

    fn cell(&self, figure: Figure) -> String {
        let values = self.values(figure);
        let [Some(least), Some(most)] = [f64::min, f64::max].map(|pick| values.iter().copied().reduce(pick)) else {
            return "-".to_owned();
        };
        let digits = match figure {
            Figure::LeftAttached | Figure::UnsafeDetaches => 0,
            _ if most < 1.0 => 2,
            _ => 1,
        };
        let median = self.median(figure).map_or("-".to_owned(), |median| format!("{median:.digits$}"));
        let range = format!("{least:.digits$} to {most:.digits$}");
        match values.len() {
            seen if seen < self.0.len() => format!("{median} ({range} in {seen} of the runs)"),
            _ if least == most => median,
            _ => format!("{median} ({range})"),
        }
    }
}

const COLUMNS: [(Figure, &str); 11] = [
    (Figure::VolumePodsEvicted, "pods with volumes evicted"),
    (Figure::AllEvicted, "all evicted"),
    (Figure::LastUnstage, "last unstage"),
    (Figure::LastDetach, "last detach"),
    (Figure::LetGo, "let go"),
    (Figure::PowerOff, "power off"),
    (Figure::MountedElsewhere, "mounted elsewhere"),
    (Figure::UnstageToDetach, "from unstage to detach"),
    (Figure::OpeningToEviction, "from a budget opening to the eviction"),
    (Figure::LeftAttached, "volumes left attached"),
    (Figure::UnsafeDetaches, "unsafe detaches"),
];

fn row(cells: impl IntoIterator<Item = impl AsRef<str>>) {
    println!("|{}", cells.into_iter().map(|cell| format!(" {} |", cell.as_ref())).collect::<String>());
}

fn head(titles: &[&str]) {
    row(titles);
    println!("|{}", "---|".repeat(titles.len()));
}

fn print_workload(runs: &[Run], workload: Workload) {
    let its: Vec<&Run> = runs.iter().filter(|run| run.workload == workload).collect();
    let columns = COLUMNS.iter().filter(|(figure, _)| its.iter().any(|run| run.figures.contains_key(figure)));
    if its.is_empty() {
        return;
    }
    println!("\n### {}\n", workload.title());
    head(&["", "runs"].into_iter().chain(columns.clone().map(|(_, title)| *title)).collect::<Vec<_>>());
    for method in Method::value_variants() {
        let series = Series::of(runs, workload, *method);
        if !series.is_empty() {
            let cells = columns.clone().map(|(figure, _)| series.cell(*figure));
            row([method.title().to_owned(), series.0.len().to_string()].into_iter().chain(cells));
        }
    }
}

fn print_target(title: &str, target: &str, measured: Option<(String, bool)>) {
    match measured {
        Some((figure, is_met)) => row([title, target, &figure, if is_met { "met" } else { "missed" }]),
        None => row([title, target, "not measured", ""]),
    }
}

fn print_targets(runs: &[Run]) {
    use {Figure::*, Method::*, Workload::*};
    println!("\n### Targets\n\nRatios are of medians, against `kubectl drain`.\n");
    head(&["", "target", "measured", "verdict"]);
    for (title, workload, method, figure, target) in [
        ("last volume detached, 110 pods", Large, Drainhold, LastDetach, 2.0),
        ("last volume detached, 110 pods, `early_release`", Large, EarlyRelease, LastDetach, 4.0),
        ("last volume detached, 30 pods, `early_release`", Small, EarlyRelease, LastDetach, 3.0),
        ("power off, 110 pods", Large, Drainhold, PowerOff, 1.5),
        ("evictions accepted for the 30 pods with volumes, of 110", Large, Drainhold, VolumePodsEvicted, 5.0),
        ("from unstage to detach, 110 pods, `early_release`", Large, EarlyRelease, UnstageToDetach, 5.0),
        ("from unstage to detach, 30 pods, `early_release`", Small, EarlyRelease, UnstageToDetach, 5.0),
        ("from a disruption budget opening to the eviction", Budgets, Drainhold, OpeningToEviction, 5.0),
    ] {
        let [theirs, ours] = [KubectlDrain, method].map(|method| Series::of(runs, workload, method).median(figure));
        let measured = theirs.zip(ours).map(|(theirs, ours)| {
            (format!("{:.2} times ({ours:.2} s against {theirs:.2} s)", theirs / ours), theirs / ours >= target)
        });
        print_target(title, &format!("{target} times sooner"), measured);
    }
    // With 30 or 110 pods the last detach need not be the last thing that a drain waits for.
    for (title, workload, figure) in [
        ("from the last detach to letting go, under disruption budgets", Budgets, DetachToLetGo),
        ("the whole delay on an empty node", Empty, LetGo),
    ] {
        let seconds = Series::of(runs, workload, Drainhold).median(figure);
        print_target(title, "250 ms", seconds.map(|it| (format!("{:.0} ms", it * 1000.0), it <= 0.25)));
    }
    let ours: Vec<&Run> = runs.iter().filter(|run| run.method.is_drainhold()).collect();
    let count: usize = ours.iter().map(|run| run.figures[&UnsafeDetaches] as usize).sum();
    let measured = (!ours.is_empty()).then(|| (format!("{count} in {} runs", ours.len()), count == 0));
    print_target("unsafe detaches", "none", measured);
}

pub fn print(runs: &[Run]) {
    let Some(first) = runs.first() else { return println!("There are no runs.") };
    println!("Seconds from the command: the median, and the range. A dash means that it did not happen before the");
    println!("power went off. Measured on {}, with seed {}.", first.machine, first.seed);
    Workload::value_variants().iter().for_each(|workload| print_workload(runs, *workload));
    print_targets(runs);
}
