/**
 * What the server sends. `opweave_inspector/schema.py` explains the fields.
 *
 * @typedef {{id: number, name: string, updates: number}} FunctionSummary
 * @typedef {{id: string, name: string, shape: string, dtype: string, fixed: boolean}} Value
 * @typedef {{kind: string, label: string, detail: string}} Row
 * @typedef {{name: string, facts: [string, string][], attributes: [string, string][], inputs: Value[],
 *   outputs: Value[]}} Details
 * @typedef {{id: string, role: "op" | "input" | "output" | "update" | "group", family: string, title: string,
 *   rows: Row[], frame: string | null, counterparts: string[], saved: string[], details: Details}} Box
 * @typedef {{id: string, title: string, frame: string | null}} Frame
 * @typedef {{id: string, source: string, target: string, value: Value, count: number}} Edge
 * @typedef {{id: string, title: string, flow: string, ops: number, boxes: Box[], frames: Frame[],
 *   edges: Edge[]}} Pane
 * @typedef {[number, number]} Point
 * @typedef {{x: number, y: number, width: number, height: number}} Rect
 * @typedef {{curve: Point[], tip: Point, label: Point | null}} Route
 * @typedef {{width: number, height: number, rects: Record<string, Rect>, routes: Record<string, Route>}} Layout
 * @typedef {{panes: Pane[], layouts: Record<string, Layout>, reduced: boolean}} View
 * @typedef {{label: string, scope: string, pane: string | null, seconds: number, flops: number,
 *   boxes: string[]}} KernelTime
 * @typedef {{calls: number, step_seconds: number, compile_seconds: number, kernels: KernelTime[],
 *   shapes: Record<string, string>}} Live
 * @typedef {{functions: FunctionSummary[], live: Live | null}} Update
 */

export {};
