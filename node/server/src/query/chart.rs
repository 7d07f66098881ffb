//! A line of bars for each series of a range query.

use std::io::{self, Write};

use twinmon_model::{Column, TimeRange};
use twinmon_query::spell;

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const WIDTH_MAX: usize = 72;

pub(super) fn write(
    all: &[(String, Column)],
    range: TimeRange,
    steps: usize,
    out: &mut impl Write,
) -> io::Result<()> {
    if !all.is_empty() {
        writeln!(out, "{} to {}", range.from, range.to)?;
    }
    for (name, column) in all {
        let [min, max] = extremes(column.values.iter().copied()).map(spell);
        let last = spell(column.values.last().copied().unwrap_or(f64::NAN));
        writeln!(
            out,
            "\n{name}\n{}\nmin {min}  max {max}  last {last}",
            bars(column, range, steps)
        )?;
    }
    Ok(())
}

/// The least and greatest value, which are NaN only if there is no other.
fn extremes(values: impl Iterator<Item = f64>) -> [f64; 2] {
    values.fold([f64::NAN; 2], |[min, max], value| [min.min(value), max.max(value)])
}

/// Each bar shows the highest value of its steps, so that no peak is lost. A gap is blank.
fn bars(column: &Column, range: TimeRange, steps: usize) -> String {
    let mut peaks = vec![f64::NAN; steps.min(WIDTH_MAX)];
    let step_ms = ((range.to.0 - range.from.0) / (steps as i64 - 1).max(1)).max(1);
    let finite = || column.iter().filter(|sample| sample.value.is_finite());
    for sample in finite() {
        let place = ((sample.time.0 - range.from.0) / step_ms) as usize * peaks.len() / steps;
        peaks[place] = peaks[place].max(sample.value);
    }
    let [min, max] = extremes(finite().map(|sample| sample.value));
    let bar = |peak: f64| BARS[((peak - min) / (max - min) * 7.0).round() as usize];
    peaks.into_iter().map(|peak| if peak.is_nan() { ' ' } else { bar(peak) }).collect()
}

#[cfg(test)]
mod tests {
    use twinmon_model::Timestamp;

    use super::*;

    #[test]
    fn bars_show_peaks_and_gaps() {
        let draw = |steps: i64, times: Vec<i64>, values| {
            bars(
                &Column { times, values },
                TimeRange::new(Timestamp(0), Timestamp(steps - 1)),
                steps as usize,
            )
        };
        assert_eq!(draw(5, vec![0, 1, 3, 4], vec![10.0, 17.0, 13.0, f64::INFINITY]), "▁█ ▄ ");
        assert_eq!(draw(1, vec![0], vec![5.0]), "▁");
        let spike = (0..720).map(|step| f64::from(step == 13)).collect();
        assert_eq!(draw(720, (0..720).collect(), spike), format!("▁█{}", "▁".repeat(70)));
    }
}
