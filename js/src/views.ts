import type { ComponentType } from "preact";
import { Comparison } from "./compare/Comparison";
import { Explorer } from "./explorer/Explorer";
import type { Host } from "./transport/host";

/** The root component for each value of the `mode` trait. */
export const VIEWS: Record<string, ComponentType<{ host: Host }>> = {
  explore: Explorer,
  compare: Comparison,
};
