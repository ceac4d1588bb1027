import { useState } from "preact/hooks";
import { get, sandboxPath } from "../data/api";
import { useResource } from "../data/resource";
import type { Sample, Sandbox } from "../data/types";
import * as format from "../format";
import { Empty, Loaded } from "../ui/states";
import { MEASURES, type Measure } from "./sandbox-parts";

const SAMPLES_EVERY_MS = 3000;
/** The drawing is this many units wide and high, and is stretched to fit. */
const SIDE = 100;
const HALVINGS_MAX = 14;

/** The least of the limit, its half, its quarter and so on that holds the peak. */
function scaleFor(peak: number, limit: number): number {
  let top = Math.max(limit, peak) || 1;
  for (let halvings = 0; halvings < HALVINGS_MAX && top / 2 >= 1.1 * peak && peak > 0; halvings++)
    top /= 2;
  return top;
}

function Chart({
  samples,
  measure,
  limit,
}: {
  samples: Sample[];
  measure: Measure;
  limit: number;
}) {
  const { key, name, show } = measure;
  const [pointer, setPointer] = useState<number>();
  const times = samples.map(({ time }) => Date.parse(time));
  const [start, end] = [times[0] ?? 0, times.at(-1) ?? 0];
  const peak = samples.reduce((most, sample) => Math.max(most, sample[key]), 0);
  const top = scaleFor(peak, limit);
  const points = samples.map((sample, index) => ({
    x: (SIDE * ((times[index] ?? 0) - start)) / (end - start || 1),
    y: SIDE * (1 - sample[key] / top),
    sample,
  }));
  const line = points.map(({ x, y }) => `${x.toFixed(2)},${y.toFixed(2)}`).join(" ");
  const picked = pointer === undefined ? undefined : points.findLast(({ x }) => x <= pointer);
  const shown = (picked ?? points.at(-1))?.sample;

  return (
    <figure class="card chart">
      <figcaption>
        <h2>{name}</h2>
        <strong>{show(shown?.[key] ?? 0)}</strong>
        <span class="faint">at {format.clock(shown?.time ?? end)}</span>
        <span class="faint end">
          Peak {show(peak)}
          {limit > 0 && ` · limit ${show(limit)}`}
        </span>
      </figcaption>
      <div class="y-axis" aria-hidden="true">
        <span>{show(top)}</span>
        <span>{show(top / 2)}</span>
        <span>0</span>
      </div>
      <svg
        viewBox={`0 0 ${SIDE} ${SIDE}`}
        preserveAspectRatio="none"
        role="img"
        aria-label={`${name} over time, with a peak of ${show(peak)}`}
        onPointerMove={({ clientX, currentTarget }) => {
          const { left, width } = currentTarget.getBoundingClientRect();
          setPointer((SIDE * (clientX - left)) / width);
        }}
        onPointerLeave={() => setPointer(undefined)}
      >
        <path class="grid" d={`M0 0H${SIDE}M0 ${SIDE / 2}H${SIDE}M0 ${SIDE}H${SIDE}`} />
        <polygon class="area" points={`0,${SIDE} ${line} ${SIDE},${SIDE}`} />
        <polyline class="curve" points={line} />
        {picked && <path class="picked" d={`M${picked.x} 0V${SIDE}`} />}
      </svg>
      <div class="x-axis" aria-hidden="true">
        <span>{format.moment(start)}</span>
        <span>{format.moment((start + end) / 2)}</span>
        <span>{format.moment(end)}</span>
      </div>
    </figure>
  );
}

export function Charts({ sandbox }: { sandbox: Sandbox }) {
  const { sandboxID: id, limits, state } = sandbox;
  const usage = useResource(id, (signal) => get<Sample[]>(sandboxPath(id, "/usage"), signal), {
    everyMs: SAMPLES_EVERY_MS,
  });

  return (
    <Loaded resource={usage} what="the use of resources">
      {(samples) =>
        samples.length < 2 ? (
          <Empty icon="chart" title="Nothing to chart">
            <p>
              {state === "running"
                ? "The charts appear once there are two samples."
                : "Samples are taken only while a sandbox runs."}
            </p>
          </Empty>
        ) : (
          <div class="charts">
            {MEASURES.map((measure) => (
              <Chart
                key={measure.key}
                samples={samples}
                measure={measure}
                limit={limits?.[measure.key] ?? 0}
              />
            ))}
          </div>
        )
      }
    </Loaded>
  );
}
