//! The values in a CSV of jobs. Each error completes a sentence that begins with the value.

use std::time::Duration;

use stowage_model::decode::GoDuration;
use stowage_model::{Name, Quantity, Resource};

use crate::timing::round_up;

/// A number from here on is a Unix time. It is September 2001, or 31 years into a replay.
const FIRST_UNIX_TIME: i64 = 1_000_000_000;

/// The year 2200. A larger number is probably in milliseconds.
const LAST_UNIX_TIME: i64 = 7_258_118_400;

const LONGEST_DURATION: Duration = Duration::from_secs(3653 * 24 * 3600);

/// Less memory than this is a number that has lost its unit.
const LEAST_BYTES: i128 = 1 << 20;

/// When a job arrives, in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArrivalTime {
    Unix(i64),
    AfterStart(i64),
}

pub fn arrival(text: &str) -> Result<ArrivalTime, &'static str> {
    let time = match (date(text), length_of_time(text)) {
        (Some(seconds), _) => ArrivalTime::Unix(seconds),
        (_, Some(length)) => match length.as_secs().cast_signed() {
            seconds if seconds < FIRST_UNIX_TIME => ArrivalTime::AfterStart(seconds),
            seconds => ArrivalTime::Unix(seconds),
        },
        _ => return Err("is not a time such as 2030-01-31T12:00:00Z, or a number of seconds"),
    };
    match time {
        ArrivalTime::Unix(seconds) if !(0..=LAST_UNIX_TIME).contains(&seconds) => {
            Err("is not between 1970 and 2200. A number must be in seconds")
        }
        _ => Ok(time),
    }
}

/// A date with the year first. Without a zone it is in UTC.
fn date(text: &str) -> Option<i64> {
    // Jiff would also read 20300131, which here is a number of seconds.
    text.get(4..5).filter(|separator| *separator == "-")?;
    let text = text.strip_suffix(" UTC").unwrap_or(text);
    let in_utc = || text.parse::<jiff::civil::DateTime>().and_then(|it| jiff::tz::Offset::UTC.to_timestamp(it));
    text.parse::<jiff::Timestamp>().or_else(|_| in_utc()).ok().map(|time| time.as_second())
}

/// Rounded up to whole seconds.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let length = length_of_time(text).ok_or("is not a number of seconds, or a duration such as 90m or 01:30:00")?;
    if length > LONGEST_DURATION {
        Err("is more than ten years. A number must be in seconds")
    } else {
        Ok(round_up(length))
    }
}

fn length_of_time(text: &str) -> Option<Duration> {
    let parts: Vec<&str> = text.split(':').collect();
    let written_out = match parts[..] {
        [seconds] if seconds.ends_with(|last: char| last.is_ascii_digit()) => {
            return Duration::try_from_secs_f64(seconds.parse().ok()?).ok().filter(|it| it.as_secs() < 1 << 50);
        }
        [with_units] => with_units.to_owned(),
        // Slurm puts days in front, as in 2-03:00:00.
        [hours, minutes, seconds] => {
            let (days, hours) = hours.split_once('-').unwrap_or(("0", hours));
            format!("{}h{hours}h{minutes}m{seconds}s", days.parse::<u32>().ok()?.checked_mul(24)?)
        }
        _ => return None,
    };
    written_out.parse::<GoDuration>().ok().map(|duration| duration.0)
}

/// Spreadsheets and data frames write a whole number as `8.0` or `8E+00`. Some would mean a thousand by `1.000`.
pub fn whole_number(text: &str) -> Result<i32, &'static str> {
    let is_whole = |number: &f64| f64::from(*number as i32) == *number && !text.ends_with(".000");
    text.parse().ok().filter(is_whole).map(|number| number as i32).ok_or("is not a whole number")
}

/// The name of a queue or a namespace. Kubernetes has these in lower case, so case tells none apart.
pub fn object_name(text: &str) -> Result<Name, &'static str> {
    let is_inner = |it: char| matches!(it, '-' | '.' | '_');
    if text.chars().all(|it| it.is_ascii_alphanumeric() || is_inner(it)) && text.trim_matches(is_inner) == text {
        Ok(text.to_ascii_lowercase().into())
    } else {
        Err("is not a name of ASCII letters and digits, with only -, . or _ between them")
    }
}

pub fn request(resource: &Resource, text: &str) -> Result<Quantity, &'static str> {
    let quantity = Quantity::parse(text).map_err(|_| "is not a quantity such as 8, 500m or 16Gi")?;
    match resource {
        _ if quantity.nanos() < 0 => Err("is negative"),
        Resource::Memory if (1..LEAST_BYTES).contains(&quantity.units()) => {
            Err("would be a number of bytes: add a unit, as in 16Gi")
        }
        Resource::Scalar(_) if quantity.millis() % 1000 != 0 => Err("is not a whole number"),
        _ => Ok(quantity),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_exports_write_them() {
        for text in ["2030-01-31T12:00:00Z", "2030-01-31T13:00:00+01:00", "2030-01-31 12:00:00", "1896091200.5"] {
            assert_eq!(arrival(text), Ok(ArrivalTime::Unix(1_896_091_200)), "{text}");
        }
        for text in ["5400", "5400.0", "5.4e3", "90m", "1.5h", "01:30:00", "0-01:30:00"] {
            assert_eq!(arrival(text), Ok(ArrivalTime::AfterStart(5400)), "{text}");
            assert_eq!(duration(text), Ok(Duration::from_secs(5400)), "{text}");
        }
        assert_eq!(duration("2-03:00:00.5"), Ok(Duration::from_secs(51 * 3600 + 1)));
    }

    #[test]
    fn what_could_mean_two_things_is_refused() {
        for text in ["01/02/2030", "01:30", "1,5", "-5", "NaN", "inf", "1e300", "1896091200000", "1960-01-01", ""] {
            assert!(arrival(text).is_err(), "{text}");
        }
        assert!(duration("1e12").is_err());
        assert!(request(&Resource::Memory, "16").is_err() && whole_number("1.000").is_err());
        assert!(request(&Resource::named("nvidia.com/gpu"), "0.5").is_err());
    }
}
