//! What is done to each series on its own. The same code runs beside the data and after it.

use serde::{Deserialize, Serialize};
use twinmon_model::Column;

use crate::{
    budget::Meter,
    error::Result,
    grid::{Grid, Points, Scalar},
    math::{self, Function, Operator},
    window::{Window, seconds},
};

/// Turns the values of a series into others, given some scalar arguments.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Stage {
    Function(Function),
    /// With its one argument on the right, or else on the left.
    Operator {
        operator: Operator,
        swapped: bool,
    },
    Clamp,
    Round,
    /// Replaces each value with the time of its step.
    Timestamp(Grid),
    /// Takes the values, which lie on `inner`, as the samples of `window`.
    Subquery {
        inner: Grid,
        window: Window,
    },
}

impl Stage {
    pub fn keeps_name(&self) -> bool {
        match self {
            Self::Operator { operator, .. } => operator.is_filter(),
            Self::Subquery { window, .. } => window.function.keeps_name(),
            _ => false,
        }
    }

    pub fn apply(
        &self,
        points: &mut Points,
        arguments: &[Scalar],
        scratch: &mut Column,
        meter: &mut Meter<'_>,
    ) -> Result<()> {
        let argument = |position: usize, step| arguments[position].at(step);
        match *self {
            Self::Function(function) => function.apply(points),
            Self::Operator { operator, swapped: false } => {
                points.update(|step, value| operator.apply(value, argument(0, step), value));
            }
            Self::Operator { operator, swapped: true } => {
                points.update(|step, value| operator.apply(argument(0, step), value, value));
            }
            Self::Clamp => {
                points
                    .update(|step, value| math::clamp(value, argument(0, step), argument(1, step)));
            }
            Self::Round => points.update(|step, value| math::round(value, argument(0, step))),
            Self::Timestamp(grid) => points.update(|step, _| seconds(grid.time_ms(step))),
            Self::Subquery { inner, ref window } => {
                scratch.times.clear();
                scratch.times.extend(points.steps().map(|step| inner.time_ms(step)));
                std::mem::swap(&mut scratch.values, &mut points.cells);
                window.evaluate(scratch, arguments, points, meter)?;
            }
        }
        meter.spend(points.cells.len(), 0)
    }
}
