//! Formats numbers, costs and durations for display.

use orgrun::{Cost, Policy, Span, Usage};

/// Formats `value` with commas as thousands separators.
pub(crate) fn format_number(value: u64) -> String {
    let mut digits = value.to_string();
    (1..digits.len()).rev().skip(2).step_by(3).for_each(|index| digits.insert(index, ','));
    digits
}

/// Formats `cost` with two decimals, or with four if it is less than 0.1.
pub(crate) fn format_cost(cost: Cost, policy: &Policy) -> String {
    let (amount, currency) = (cost.amount(), policy.get_currency());
    let precision = if amount < 0.1 { 4 } else { 2 };
    if cost.is_known() { format!("{amount:.precision$} {currency}") } else { "unknown".into() }
}

pub(crate) fn format_usage(usage: Usage, policy: &Policy) -> String {
    let (input, output) = (format_number(usage.input_tokens), format_number(usage.output_tokens));
    format!("{input} tokens in, {output} out, cost {}", format_cost(usage.cost, policy))
}

/// Formats a duration in at most its two largest units.
pub(crate) fn format_duration(Span(millis): Span) -> String {
    match millis / 1000 {
        0 => format!("{millis}ms"),
        1..10 => format!("{:.1}s", millis as f64 / 1e3),
        seconds @ 10..60 => format!("{seconds}s"),
        seconds @ 60..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        seconds @ 3600..86_400 => format!("{}h {}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d {}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// Formats `percent` as an SVG length.
pub(crate) fn format_percent(percent: f64) -> String {
    format!("{percent:.3}%")
}
