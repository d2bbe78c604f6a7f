//! Maps times to horizontal positions on the timeline. Long intervals without a turn are
//! compressed, because an overnight pause would otherwise leave no visible width for the turns.

use orgrun::Time;

/// The width of a compressed gap, as a fraction of the total time during which a turn was running.
/// A gap is compressed if it is more than twice as long.
const COMPRESSED_GAP_RATIO: f64 = 0.2;

/// A monotonic, piecewise linear function from time to position, in percent of the width.
pub(crate) struct TimeScale {
    breakpoints: Vec<(Time, f64)>,
    /// The start and end time of each compressed gap.
    pub compressed_gaps: Vec<(Time, Time)>,
}

impl TimeScale {
    /// Creates the scale from the first turn's start to `now`. `turns` yields start and end times,
    /// sorted by start time.
    pub fn new(turns: impl Iterator<Item = (Time, Time)>, now: Time) -> Self {
        let mut busy_intervals = Vec::<(Time, Time)>::new();
        for (start, end) in turns.chain([(now, now)]) {
            match busy_intervals.last_mut() {
                Some((_, last_end)) if start <= *last_end => *last_end = end.max(*last_end),
                _ => busy_intervals.push((start, end.max(start))),
            }
        }
        let get_duration = |start: Time, end: Time| (end - start).0 as f64;
        let busy_duration: f64 =
            busy_intervals.iter().map(|(start, end)| get_duration(*start, *end)).sum();
        let gap_width = (busy_duration * COMPRESSED_GAP_RATIO).max(1.0);
        let (mut breakpoints, mut compressed_gaps, mut width) = (Vec::new(), Vec::new(), 0.0);
        for (start, end) in busy_intervals {
            if let Some(&(last_end, _)) = breakpoints.last() {
                let is_compressed = get_duration(last_end, start) > 2.0 * gap_width;
                compressed_gaps.extend(is_compressed.then_some((last_end, start)));
                width += if is_compressed { gap_width } else { get_duration(last_end, start) };
            }
            breakpoints.push((start, width));
            width += get_duration(start, end);
            breakpoints.push((end, width));
        }
        breakpoints.iter_mut().for_each(|(_, position)| *position *= 100.0 / width.max(1.0));
        Self { breakpoints, compressed_gaps }
    }

    pub fn get_position(&self, time: Time) -> f64 {
        self.interpolate(time.0 as f64, |(time, position)| (time.0 as f64, position))
    }

    pub fn get_time(&self, position: f64) -> Time {
        let millis = self.interpolate(position, |(time, position)| (position, time.0 as f64));
        Time(millis.round() as i64)
    }

    /// Interpolates linearly at `x` between the breakpoints, which `to_point` converts to `(x, y)`.
    /// Outside their range, it returns the `y` of the nearest one.
    fn interpolate(&self, x: f64, to_point: impl Fn((Time, f64)) -> (f64, f64)) -> f64 {
        let next_index = self.breakpoints.partition_point(|point| to_point(*point).0 <= x);
        let get_point = |index: usize| self.breakpoints.get(index).copied().map(&to_point);
        match (next_index.checked_sub(1).and_then(get_point), get_point(next_index)) {
            (Some((x0, y0)), Some((x1, y1))) => y0 + (y1 - y0) * (x - x0) / (x1 - x0),
            (Some((_, y)), None) | (None, Some((_, y))) => y,
            (None, None) => 0.0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_scale(turns: &[(i64, i64)], now: i64) -> TimeScale {
        TimeScale::new(turns.iter().map(|(start, end)| (Time(*start), Time(*end))), Time(now))
    }

    #[test]
    fn scale_is_linear_without_long_gaps() {
        let scale = create_scale(&[(0, 600), (100, 200), (700, 1000)], 1000);
        assert_eq!(scale.get_position(Time(650)).round(), 65.0);
        assert_eq!(scale.get_time(25.0), Time(250));
        assert!(scale.compressed_gaps.is_empty());
    }

    #[test]
    fn long_gap_is_compressed() {
        let scale = create_scale(&[(0, 1000)], 86_400_000);
        assert_eq!(scale.get_position(Time(1000)).round(), 83.0);
        assert_eq!(scale.compressed_gaps, [(Time(1000), Time(86_400_000))]);
    }

    #[test]
    fn position_stays_in_range_for_zero_durations_and_backward_clock_jumps() {
        for scale in [create_scale(&[(5, 5)], 5), create_scale(&[(50, 10), (20, 70)], 30)] {
            let mut positions = (0..80).map(|millis| scale.get_position(Time(millis)).round());
            assert!(positions.all(|position| (0.0..=100.0).contains(&position)));
        }
    }
}
