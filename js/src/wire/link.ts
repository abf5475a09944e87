// The layers frame and receipt, which give a byte stream boundaries and acknowledgements.

import { malformed } from '../errors.js'
import { Queue } from '../queue.js'
import { coalesced } from '../waiting.js'
import { Deframer, join, lengthOf, Reader, uv, type Bytes, type Part } from './bytes.js'

const MAX_FRAME = 65536

const enum Frame {
  Plain = 1,
  Counted,
  Receipt,
  Ping,
}

/** A receipt waits this many ms for other frames to leave with. */
const RECEIPT_DELAY = 1

export class Link {
  readonly #write: (bytes: Bytes) => void
  readonly #input: Deframer
  readonly #unacknowledged = new Queue<() => void>()
  #output: Part[] = []
  #acknowledged = 0
  #received = 0
  #receiptTimer?: ReturnType<typeof setTimeout> // set while a receipt is owed

  constructor(write: (bytes: Bytes) => void, input: Deframer) {
    this.#write = write
    this.#input = input
  }

  /** Frames that are sent in one turn leave in one write. With `onArrived`, the frame is counted. */
  send(payload: Part[], onArrived?: () => void): void {
    if (onArrived) this.#unacknowledged.push(onArrived)
    this.#queue([[onArrived ? Frame.Counted : Frame.Plain], ...payload])
  }

  /** Asks for a receipt at once. */
  ping(): void {
    this.#queue([[Frame.Ping]])
  }

  readonly flush = (): void => {
    if (this.#receiptTimer !== undefined) this.#queueReceipt()
    if (this.#output.length === 0) return
    const bytes = join(this.#output)
    this.#output = []
    this.#write(bytes)
  }

  /** Passes on the payload of each whole frame that the input has. */
  read(onPayload: (payload: Reader) => void): void {
    for (let bytes; (bytes = this.#input.next(MAX_FRAME)); ) {
      const frame = new Reader(bytes)
      const kind = frame.u8()
      if (kind === Frame.Counted) {
        this.#received++
        this.#receiptTimer ??= setTimeout(this.flush, RECEIPT_DELAY)
      }
      if (kind === Frame.Plain || kind === Frame.Counted) onPayload(frame)
      else if (kind === Frame.Receipt) this.#onReceipt(frame.uv())
      else if (kind === Frame.Ping) this.#queueReceipt()
    }
  }

  readonly #flushSoon = coalesced(this.flush)

  #queue(frame: Part[]): void {
    this.#output.push(uv(lengthOf(frame)), ...frame)
    this.#flushSoon()
  }

  #queueReceipt(): void {
    clearTimeout(this.#receiptTimer)
    this.#receiptTimer = undefined
    this.#queue([[Frame.Receipt], uv(this.#received)])
  }

  #onReceipt(count: number): void {
    if (count < this.#acknowledged || count > this.#acknowledged + this.#unacknowledged.size) {
      throw malformed(`a receipt counts ${count} frames`)
    }
    for (; this.#acknowledged < count; this.#acknowledged++) this.#unacknowledged.shift()?.()
  }
}
