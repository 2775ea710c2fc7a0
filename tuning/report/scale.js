// An axis scale that shows every value, yet gives most of its length to the range of the selections.

// The linear range holds at least this fraction of the values.
const MIN_LINEAR_FRACTION = 0.2;
// A tail longer than the linear range is compressed to this multiple of that range.
const TAIL_LENGTH_RATIO = 0.45;

/**
 * Create a scale that is linear around `focusValues` and logarithmic in a long tail on either side.
 * Returns `transform` from a value to its position, Plotly's `axisOptions`, and the position ranges of the `tails`.
 */
function createCompressedScale(values, focusValues) {
  const sorted = Float64Array.from(values).sort();
  const [minimum, maximum] = [sorted[0], sorted.at(-1)];
  const center = (Math.min(...focusValues) + Math.max(...focusValues)) / 2;
  const distances = sorted.map((value) => Math.abs(value - center)).sort();
  const radius = Math.max(1.15 * (Math.max(...focusValues) - center), distances[Math.floor(MIN_LINEAR_FRACTION * sorted.length)]);
  let [low, high] = [Math.max(minimum, center - radius), Math.min(maximum, center + radius)];
  const span = high - low;
  if (low - minimum <= span) low = minimum;
  if (maximum - high <= span) high = maximum;
  if (!(span > 0) || (low === minimum && high === maximum)) return { transform: (value) => value, axisOptions: {}, tails: [] };

  const tailLength = TAIL_LENGTH_RATIO * (high - low);
  const compress = (distance, maxDistance) => tailLength * Math.log1p(distance / tailLength) / Math.log1p(maxDistance / tailLength);
  const transform = (value) => {
    if (value > high && high < maximum) return high + compress(value - high, maximum - high);
    if (value < low && low > minimum) return low - compress(low - value, low - minimum);
    return value;
  };
  const tails = [[low, minimum], [high, maximum]].filter(([edge, extreme]) => edge !== extreme);
  const ticks = [...computeLinearTicks(low, high), ...tails.map(([, extreme]) => Number(extreme.toPrecision(3)))];
  return {
    transform,
    axisOptions: { tickvals: ticks.map(transform), ticktext: ticks.map((tick) => String(Number(tick.toPrecision(8)))), tickangle: 0 },
    tails: tails.map((tail) => tail.map(transform)),
  };
}

function computeLinearTicks(low, high) {
  const MAX_INTERVAL_COUNT = 4;
  const magnitude = 10 ** Math.floor(Math.log10((high - low) / MAX_INTERVAL_COUNT));
  const step = magnitude * [1, 2, 5, 10].find((factor) => (high - low) / (factor * magnitude) <= MAX_INTERVAL_COUNT);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step);
}
