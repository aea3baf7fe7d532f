import { afterEach, expect, test, vi } from "vitest";
import { Latest, type Settled } from "../src/transport/latest";
import { unpack } from "../src/transport/wire";

/** What wire.py makes of the reply below. tests/explorer/test_wire.py holds it to these bytes. */
import PACKED from "./packed.json";

test("a reply is read from wherever the socket left it", () => {
  const bytes = Uint8Array.from(`xyz${atob(PACKED)}`, (letter) => letter.charCodeAt(0));
  expect(unpack(new DataView(bytes.buffer, 3))).toEqual({
    name: "卷积",
    low: -Infinity,
    flags: Uint8Array.of(1, 0, 1),
    ids: BigInt64Array.of(2n ** 62n + 1n),
    half: Float32Array.of(0.5, NaN),
  });
});

function requests() {
  const settled: Settled<string>[] = [];
  const sent: { key: string; resolve(value: string): void; reject(error: Error): void }[] = [];
  const latest = new Latest<string>((result) => settled.push(result));
  const want = (key: string) =>
    latest.want(key, () => new Promise((resolve, reject) => sent.push({ key, resolve, reject })));
  vi.useFakeTimers();
  return { settled, sent, latest, want };
}

afterEach(() => void vi.useRealTimers());

test("a dragged slider sends its first and last wish, and shows only the last", async () => {
  const { settled, sent, want } = requests();
  for (const key of "abcd") want(key);
  sent[0].resolve("A");
  await vi.runAllTimersAsync();
  expect(sent.map(({ key }) => key)).toEqual(["a", "d"]);
  sent[1].resolve("D");
  await vi.runAllTimersAsync();
  expect(settled).toEqual([{ key: "d", value: "D" }]);
});

test("a run that moves faster than replies come is still shown", async () => {
  const { settled, sent, want } = requests();
  for (const key of "aaa") want(key);
  sent[0].resolve("first");
  await vi.runAllTimersAsync();
  sent[1].reject(new Error("gone"));
  await vi.runAllTimersAsync();
  expect(settled).toEqual([
    { key: "a", value: "first" },
    { key: "a", error: "gone" },
  ]);
});

test("a lost request stops holding back the next, and is dropped if it turns up", async () => {
  const { settled, sent, want } = requests();
  want("a");
  await vi.advanceTimersByTimeAsync(5000);
  want("b");
  sent[1].resolve("B");
  sent[0].resolve("A");
  await vi.runAllTimersAsync();
  expect(settled).toEqual([{ key: "b", value: "B" }]);
});

test("a wish made just after a request was lost goes out by itself", async () => {
  const { sent, want } = requests();
  want("a");
  want("b");
  await vi.advanceTimersByTimeAsync(5000);
  expect(sent.map(({ key }) => key)).toEqual(["a", "b"]);
});

test("nothing is shown after a cancel", async () => {
  const { settled, sent, latest, want } = requests();
  want("a");
  latest.cancel();
  sent[0].resolve("A");
  await vi.runAllTimersAsync();
  expect(settled).toEqual([]);
});
