// The layer pack, which merges small records into chunks and splits large ones.

import { malformed } from '../errors.js'
import { Queue } from '../queue.js'
import { empty, lengthOf, Reader, uv, type Part } from './bytes.js'
import { MAX_DATA, MAX_UNRELIABLE_DATA } from './record.js'

/** What a queue counts for a record, beside its bytes. */
export const RECORD_COST = 64

export interface Outgoing {
  record: Uint8Array
  /** As performance.now() counts. */
  expires?: number
  onDropped?: () => void
}

/** A channel's send queue. */
export class Packer {
  readonly #queue = new Queue<Outgoing>()
  #offset = 0 // in the first record
  #splits = 0
  /** What waits, in bytes. */
  cost = 0
  /** How many records have come, and how many have wholly left. */
  pushed = 0
  packed = 0

  /** The oldest record, unless part of it has left. */
  get droppable(): Outgoing | undefined {
    return this.#offset === 0 ? this.#queue.first : undefined
  }

  push(outgoing: Outgoing): void {
    this.#queue.push(outgoing)
    this.cost += outgoing.record.length + RECORD_COST
    this.pushed++
  }

  /** Removes the oldest record, even in the middle. */
  shift(): Outgoing | undefined {
    const outgoing = this.#queue.shift()
    if (!outgoing) return undefined
    if (this.#offset > 0) this.#splits++
    this.#offset = 0
    this.cost -= outgoing.record.length + RECORD_COST
    this.packed++
    return outgoing
  }

  /** Takes back the newest record, unless part of it has left. */
  pop(): Outgoing | undefined {
    const outgoing = this.#queue.size > (this.#offset > 0 ? 1 : 0) ? this.#queue.pop() : undefined
    if (!outgoing) return undefined
    this.cost -= outgoing.record.length + RECORD_COST
    this.pushed--
    return outgoing
  }

  /** Returns the next chunk. It splits only a record that no chunk could hold. */
  cut(size: number): Part[] {
    const chunk: Part[] = []
    for (let left = size; this.#queue.first; this.shift()) {
      const { record } = this.#queue.first
      const head = uv(record.length + 1)
      left -= head.length + record.length
      if (left < 0 || this.#offset > 0) return chunk.length > 0 ? chunk : this.#cutFragment(record, size)
      chunk.push(head, record)
    }
    return chunk
  }

  #cutFragment(record: Uint8Array, size: number): Part[] {
    const head = [[0], uv(this.#splits), uv(record.length), uv(this.#offset)]
    const piece = record.subarray(this.#offset, this.#offset + size - lengthOf(head) - uv(size).length)
    this.#offset += piece.length
    if (this.#offset === record.length) this.shift()
    return [...head, uv(piece.length), piece]
  }
}

interface Incomplete {
  size: number
  missing: number
  pieces: [offset: number, bytes: Uint8Array][]
}

/** Turns a channel's chunks back into records. It keeps only what has come, whatever size a fragment claims. */
export class Unpacker {
  readonly #incomplete = new Map<number, Incomplete>()
  readonly #reliable: boolean
  readonly #onDrop: (reason: 'incomplete' | 'expired') => void
  /** What the incomplete records hold, in bytes. */
  cost = 0

  constructor(reliable: boolean, onDrop: (reason: 'incomplete' | 'expired') => void) {
    this.#reliable = reliable
    this.#onDrop = onDrop
  }

  read(chunk: Reader): Uint8Array[] {
    const records = []
    while (chunk.left > 0) {
      const head = chunk.uv()
      const record = head > 0 ? chunk.take(head - 1) : this.#readFragment(chunk)
      if (record) records.push(record)
    }
    return records
  }

  #readFragment(chunk: Reader): Uint8Array | undefined {
    const [number, size, offset, length] = [chunk.uv(), chunk.uv(), chunk.uv(), chunk.uv()]
    if (size > (this.#reliable ? MAX_DATA : MAX_UNRELIABLE_DATA) + 4096) throw malformed(`a record has ${size} bytes`)
    const record = this.#incomplete.get(number) ?? this.#begin(number, size)
    if (length === 0 || size !== record.size || offset + length > size || length > record.missing) {
      throw malformed('a fragment does not fit its record')
    }
    // An overlap with any but the last shows when the record is put together.
    const [start, last] = record.pieces.at(-1) ?? [0, empty]
    if (offset < start + last.length && start < offset + length) throw malformed('fragments overlap')
    const piece = chunk.left > 0 ? chunk.take(length) : undefined
    record.missing -= length
    if (piece) {
      record.pieces.push([offset, new Uint8Array(piece)])
      this.cost += length + RECORD_COST
    }
    if (record.missing > 0) return undefined
    this.#forget(number, record)
    return this.#assemble(record)
  }

  #begin(number: number, size: number): Incomplete {
    if (this.#reliable && this.#incomplete.size >= 16384) throw malformed('too many records are incomplete')
    if (!this.#reliable && this.#incomplete.size >= 16) {
      const [oldest] = this.#incomplete
      if (oldest) this.#forget(...oldest)
      this.#onDrop('incomplete')
    }
    const record = { size, missing: size, pieces: [] }
    this.#incomplete.set(number, record)
    return record
  }

  #forget(number: number, { pieces }: Incomplete): void {
    this.#incomplete.delete(number)
    for (const [, piece] of pieces) this.cost -= piece.length + RECORD_COST
  }

  #assemble({ size, pieces }: Incomplete): Uint8Array | undefined {
    if (lengthOf(pieces.map(([, piece]) => piece)) < size) {
      this.#onDrop('expired') // some fragment came without its bytes
      return undefined
    }
    const record = new Uint8Array(size)
    let end = 0
    for (const [offset, piece] of pieces.sort(([a], [b]) => a - b)) {
      if (offset !== end) throw malformed('fragments overlap')
      record.set(piece, offset)
      end += piece.length
    }
    return record
  }
}
