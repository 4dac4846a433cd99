/**
 * What the server sends. `opweave_inspector/schema.py` explains the fields.
 *
 * @typedef {{id: number, name: string, updates: number, problem: string | null}} FunctionSummary
 *
 * @typedef {{id: string, name: string, shape: string, dtype: string, fixed: boolean}} Value
 * @typedef {{kind: string, label: string, detail: string}} Row
 * @typedef {{id: string, role: "op" | "input" | "output" | "update" | "conflict" | "group", family: string,
 *   title: string, name: string, span: [number, number], rows: Row[], frame: string | null,
 *   counterparts: string[], saved: string[], badge: string, stacked: boolean}} Box
 * @typedef {{id: string, title: string, name: string, frame: string | null}} Frame
 * @typedef {{id: string, source: string, target: string, value: Value, count: number}} Edge
 * @typedef {{id: string, title: string, flow: string, ops: number, boxes: Box[], frames: Frame[],
 *   edges: Edge[]}} Pane
 * @typedef {[number, number]} Point
 * @typedef {{x: number, y: number, width: number, height: number}} Rect
 * @typedef {{curve: Point[], tip: Point, label: Point | null}} Route
 * @typedef {{width: number, height: number, rects: Record<string, Rect>, routes: Record<string, Route>}} Layout
 * @typedef {{panes: Pane[], layouts: Record<string, Layout>, reduced: boolean, plan: number | null}} View
 *
 * @typedef {{place: string, line: number, lines: [number, string][], inner: Excerpt | null}} Excerpt
 * @typedef {{text: string, node: number}} Step
 * @typedef {{plan: number, index: number, label: string, device: string, nodes: number[]}} KernelSummary
 * @typedef {{name: string, facts: [string, string][], attributes: [string, string][], inputs: Value[],
 *   outputs: Value[], source: Excerpt | null, gradient: Step[], kernels: KernelSummary[],
 *   twin: number | null}} Details
 * @typedef {{node: number, name: string, detail: string}} Match
 *
 * @typedef {{width: number, height: number, channels: number, pixels: string}} Image
 * @typedef {{name: string, shape: string, dtype: string, size: number, zeros: number, nans: number,
 *   infinities: number, low: number | null, high: number | null, mean: number | null,
 *   deviation: number | null, histogram: number[], table: string[][], images: Image[]}} Statistics
 * @typedef {{kind: "numerics" | "conflict", message: string, call: number | null, node: number | null,
 *   forward: number | null, source: Excerpt | null, inputs: Statistics[], result: Statistics | null}} Problem
 * @typedef {[number, number | null][]} Points
 * @typedef {{name: string, points: Points}} Curve
 * @typedef {{value: Value, training: string, norms: Points, nodes: number[]}} VariableRow
 * @typedef {{results: Curve[], variables: VariableRow[], omitted: number, note: string}} Progress
 *
 * @typedef {{label: string, place: string, seconds: number, p95: number, count: number, flops: number,
 *   backward: number, nodes: number[]}} TimeRow
 * @typedef {{rows: TimeRow[], omitted: number, seconds: number}} Times
 * @typedef {{label: string, pane: string, thread: number, start: number, seconds: number,
 *   nodes: number[]}} Span
 * @typedef {{seconds: number, threads: number, spans: Span[]}} Timeline
 * @typedef {{name: string, shape: string, dtype: string, role: string, bytes: number, at_peak: boolean,
 *   nodes: number[]}} MemoryRow
 * @typedef {{totals: [string, number][], peak: number, peak_kernel: string, alive: number[],
 *   rows: MemoryRow[], omitted: number}} MemoryUse
 * @typedef {{calls: number, step_seconds: number, step_p95: number, compile_seconds: number,
 *   plan: number | null, heat: Record<string, number | null>, backward: Record<string, number>,
 *   badges: Record<string, string>, shapes: Record<string, string>, bytes: Record<string, number>,
 *   times: Times | null, memory: MemoryUse | null, progress: Progress | null,
 *   timeline: Timeline | null}} Live
 * @typedef {{functions: FunctionSummary[], live: Live | null}} Update
 *
 * @typedef {{node: number, name: string, type: string, seconds: number | null}} Side
 * @typedef {{pane: string, status: string, first: Side | null, second: Side | null}} Pairing
 * @typedef {{name: string, ops: number, kernels: number, parameters: number, step_seconds: number,
 *   compile_seconds: number, arena_bytes: number}} Totals
 * @typedef {{first: Totals, second: Totals, counts: Record<string, number>, rows: Pairing[],
 *   omitted: number}} Comparison
 * @typedef {{name: string, kind: string, version: number, signature: string, summary: string}} OpSummary
 * @typedef {{name: string, distribution: string, error: string | null, ops: OpSummary[]}} Plugin
 */

export {};
