import { expect, test } from "vitest";
import * as steps from "../src/logic/steps";
import type { Runs } from "../src/transport/protocol";
import { count, dice } from "./making";

test("runs answer as the plain list of their steps would", () => {
  const roll = dice(3);
  for (const _ of count(100)) {
    const runs: Runs = [];
    const all: number[] = [];
    for (const _ of count(roll(0, 4))) {
      const [first, stride, length] = [(all.at(-1) ?? -1) + roll(1, 9), roll(1, 5), roll(1, 6)];
      runs.push([first, stride, length]);
      all.push(...count(length).map((place) => first + place * stride));
    }
    expect(steps.countSteps(runs)).toBe(all.length);
    expect(steps.firstStep(runs)).toBe(all[0] ?? null);
    expect(steps.lastStep(runs)).toBe(all.at(-1) ?? null);
    for (let at = -1; at < (all.at(-1) ?? 0) + 2; at += 0.5) {
      const closest = all.toSorted((a, b) => Math.abs(a - at) - Math.abs(b - at));
      expect(
        [steps.stepBefore, steps.nearestStep, steps.stepAfter].map((f) => f(runs, at)),
      ).toEqual([
        all.findLast((step) => step < at) ?? null,
        closest[0] ?? null,
        all.find((step) => step > at) ?? null,
      ]);
    }
  }
});

test("a slider gets as many marks as it has room for", () => {
  expect(steps.spacedSteps([[0, 1, 1e9]], 1e7)).toHaveLength(100);
  expect(steps.spacedSteps([[0, 4, 3]], 0.1)).toEqual([0, 4, 8]);
});
