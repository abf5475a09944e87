import { malformed } from '../errors.js'

/** How many ids may be used ahead of one that has not come. */
const MAX_AHEAD = 65536

/** The ids that the node has used for its channels. Over WebTransport they come out of order. */
export class UsedIds {
  /** For each series, by its transient bit: the lowest that is unused. */
  readonly #lowest = [5, 7]
  readonly #ahead = new Set<number>()

  /** Marks an id as used, and reports whether it was new. */
  claim(id: number): boolean {
    if (id % 2 === 0 || id < 5) throw malformed(`channel ${id} is not one that the node may open`)
    const series = Math.floor(id / 2) % 2
    let lowest = this.#lowest[series] ?? 0
    if (id < lowest || this.#ahead.has(id)) return false
    this.#ahead.add(id)
    if (this.#ahead.size > MAX_AHEAD) throw malformed('the node has skipped too many channels')
    while (this.#ahead.delete(lowest)) lowest += 4
    this.#lowest[series] = lowest
    return true
  }
}
