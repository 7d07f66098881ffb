//! A benchmark's figures, side by side, each with its target.

use std::fmt;

use serde_json::{Value, json};

/// The systems, in the order of a row's figures. Ratios are against the second.
const SYSTEMS: [&str; 3] = ["twinmon", "VictoriaMetrics", "Prometheus"];

/// What twinmon's figure must reach.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    /// Nothing: the row is there for context.
    None,
    /// At least this multiple of VictoriaMetrics's.
    RatioAtLeast(f64),
    /// At most this multiple of VictoriaMetrics's.
    RatioAtMost(f64),
    /// At most this, in the row's own unit.
    AtMost(f64),
    /// At least this, in the row's own unit.
    AtLeast(f64),
}

/// The figures of one run.
#[derive(Clone, Debug)]
pub struct Table {
    title: String,
    rows: Vec<Row>,
}

#[derive(Clone, Debug)]
struct Row {
    measure: String,
    figures: Vec<f64>,
    target: Target,
}

impl Row {
    fn ratio(&self) -> Option<f64> {
        Some(self.figures.first()? / self.figures.get(1)?).filter(|ratio| ratio.is_finite())
    }

    fn target(&self) -> Option<String> {
        match self.target {
            Target::None => None,
            Target::RatioAtLeast(ratio) => Some(format!(">= {ratio}x")),
            Target::RatioAtMost(ratio) => Some(format!("<= {ratio}x")),
            Target::AtMost(limit) => Some(format!("<= {limit}")),
            Target::AtLeast(limit) => Some(format!(">= {limit}")),
        }
    }

    /// Nothing if there is no target, or nothing to compare with.
    fn is_met(&self) -> Option<bool> {
        match self.target {
            Target::None => None,
            Target::RatioAtLeast(ratio) => Some(self.ratio()? >= ratio),
            Target::RatioAtMost(ratio) => Some(self.ratio()? <= ratio),
            Target::AtMost(limit) => Some(*self.figures.first()? <= limit),
            Target::AtLeast(limit) => Some(*self.figures.first()? >= limit),
        }
    }
}

impl Table {
    /// An empty table, whose title says what was run.
    pub fn new(title: String) -> Self {
        Self { title, rows: Vec::new() }
    }

    /// Adds the figures of twinmon, VictoriaMetrics and Prometheus, as far as they took part.
    pub fn add(&mut self, measure: &str, figures: impl IntoIterator<Item = f64>, target: Target) {
        let figures = figures.into_iter().collect();
        self.rows.push(Row { measure: measure.to_owned(), figures, target });
    }

    /// The same as the text, without rounding.
    pub fn to_json(&self) -> Value {
        let row = |row: &Row| {
            let figures: Value = SYSTEMS.into_iter().zip(row.figures.iter().copied()).collect();
            json!({
                "measure": row.measure,
                "figures": figures,
                "ratio": row.ratio(),
                "target": row.target(),
                "met": row.is_met(),
            })
        };
        json!({ "title": self.title, "rows": self.rows.iter().map(row).collect::<Value>() })
    }
}

/// A Markdown table with its columns lined up.
impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let systems = self.rows.iter().map(|row| row.figures.len()).max().unwrap_or_default();
        let heading = [&["measure"], &SYSTEMS[..systems], &["ratio", "target", "result"]].concat();
        let mut lines = vec![heading.into_iter().map(String::from).collect::<Vec<_>>()];
        for row in &self.rows {
            let mut cells = vec![Some(row.measure.clone())];
            cells.extend((0..systems).map(|at| row.figures.get(at).copied().map(round)));
            cells.extend([row.ratio().map(|ratio| round(ratio) + "x"), row.target()]);
            cells.push(row.is_met().map(|met| if met { "met" } else { "MISSED" }.to_owned()));
            lines.push(cells.into_iter().map(Option::unwrap_or_default).collect());
        }
        let width = |at: usize| lines.iter().map(|cells| cells[at].len()).max().unwrap_or_default();
        let widths: Vec<_> = (0..lines[0].len()).map(width).collect();
        lines.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
        writeln!(f, "{}\n", self.title)?;
        for cells in &lines {
            write!(f, "| {:<1$} |", cells[0], widths[0])?;
            for (cell, width) in cells.iter().zip(&widths).skip(1) {
                write!(f, " {cell:>width$} |")?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

/// Three significant digits, or all of the whole part.
fn round(figure: f64) -> String {
    let digits = if figure == 0.0 { 0.0 } else { 2.0 - figure.abs().log10().floor() };
    format!("{figure:.0$}", digits.clamp(0.0, 6.0) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_met_missed_or_left_open() {
        let mut table = Table::new("run".into());
        table.add("rate", [12.0, 0.45], Target::RatioAtLeast(30.0));
        table.add("time", [1.0, 2.0], Target::RatioAtMost(0.5));
        table.add("heap", [1234.5], Target::AtMost(150.0));
        table.add("solo", [0.0], Target::RatioAtMost(1.0));
        let expected = "run\n\n\
            | measure | twinmon | VictoriaMetrics |  ratio |  target | result |\n\
            | ------- | ------- | --------------- | ------ | ------- | ------ |\n\
            | rate    |    12.0 |           0.450 |  26.7x |  >= 30x | MISSED |\n\
            | time    |    1.00 |            2.00 | 0.500x | <= 0.5x |    met |\n\
            | heap    |    1234 |                 |        |  <= 150 | MISSED |\n\
            | solo    |       0 |                 |        |   <= 1x |        |\n";
        assert_eq!(table.to_string(), expected);
        let row = &table.to_json()["rows"][1];
        assert_eq!((&row["figures"]["VictoriaMetrics"], &row["met"]), (&json!(2.0), &json!(true)));
    }
}
