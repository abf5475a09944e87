import { checkSize, toBytes } from '../data.js'
import type { MissiveError } from '../errors.js'
import type { Handler } from '../handlers.js'
import { Queue } from '../queue.js'
import { MAX_DELAY, timedOut } from '../waiting.js'
import { empty, utf8 } from '../wire/bytes.js'
import { Reason } from '../wire/messages.js'
import { RECORD_COST } from '../wire/pack.js'
import { encodeRecord, RecordKind, type ChannelRecord } from '../wire/record.js'
import { Channel } from './channel.js'
import { describeFailure, errorOfReset, REFUSED_AS_EXPIRED } from './reset.js'

/** How many of a channel's requests run at once. More wait, and credit then stops the node. */
const MAX_REQUESTS = 1024
/** How many cancellations are remembered for requests that have not started. */
const MAX_CANCELLED = 16384

interface Waiting extends ChannelRecord {
  arrivedAt: number
}

/** A message channel that the node has opened. Its messages are handled one at a time, and its requests start in order. */
export class Inbox extends Channel {
  readonly #waiting = new Queue<Waiting>()
  readonly #running = new Map<number, AbortController>()
  readonly #cancelled = new Set<number>()
  readonly #life = new AbortController()
  /** Settles when the loop that empties the queue has returned. Undefined while none runs. */
  #dispatching?: Promise<void>

  override get isBusy(): boolean {
    return super.isBusy || this.#dispatching !== undefined || this.#waiting.size > 0 || this.#running.size > 0
  }

  /** A cancellation may overtake its request. */
  cancel(number: number): void {
    const running = this.#running.get(number)
    if (running) return running.abort()
    this.#cancelled.add(number)
    const [oldest = 0] = this.#cancelled
    if (this.#cancelled.size > MAX_CANCELLED) this.#cancelled.delete(oldest)
  }

  onRecord(record: ChannelRecord): void {
    const isKnown = record.kind === RecordKind.Message || (record.kind === RecordKind.Request && !this.isLatest)
    if (!isKnown) return this.session.drop('unknown_frame')
    if (this.isLatest && this.#take()) this.session.drop('superseded')
    this.#waiting.push({ ...record, data: new Uint8Array(record.data), arrivedAt: performance.now() })
    this.#dispatchSoon()
    this.keep(record.data.length + RECORD_COST)
  }

  protected override onProgress(): void {
    super.onProgress()
    this.#dispatchSoon() // a request may have waited for room for its answer
  }

  protected onEnd(error: MissiveError): void {
    this.#life.abort(error)
    for (const request of this.#running.values()) request.abort(error)
    this.#dispatchSoon()
    if (this.#dispatching) this.session.handlers.holdSuccessors(this.protocol, this.#dispatching)
  }

  #take(): Waiting | undefined {
    const record = this.#waiting.shift()
    if (record) this.keep(-record.data.length - RECORD_COST)
    return record
  }

  #canStart(): boolean {
    const next = this.#waiting.first
    return next !== undefined && (next.kind === RecordKind.Message || !!this.error || (this.#running.size < MAX_REQUESTS && this.hasRoom))
  }

  #dispatchSoon(): void {
    if (this.#canStart()) this.#dispatching ??= this.#dispatch()
  }

  async #dispatch(): Promise<void> {
    // This also lets the rest of a batch arrive, of which only the latest may count.
    await this.session.handlers.predecessorOf(this.protocol)
    for (let record; this.#canStart() && (record = this.#take()); ) {
      const handler = this.session.handlers.messages.get(this.protocol)
      if (!handler) this.#refuse()
      else if (record.kind === RecordKind.Request) void this.#serve(handler, record)
      else if (hasExpired(record)) this.session.drop('expired')
      else await this.#deliver(handler, record)
    }
    this.#dispatching = undefined
    this.session.notify()
  }

  #refuse(): void {
    const reset = { reason: Reason.Unsupported }
    this.session.drop('no_handler')
    this.reset(reset, errorOfReset(reset))
  }

  async #deliver(handler: Handler, { data }: Waiting): Promise<void> {
    try {
      await handler(data, { isRequest: false, signal: this.#life.signal })
    } catch (error) {
      this.session.drop('handler_failed')
      console.error(`missive: the handler of ${this.protocol} failed, and nobody waits for an answer:`, error)
    }
  }

  async #serve(handler: Handler, record: Waiting): Promise<void> {
    const { number = 0, data, timeout = 0, arrivedAt } = record
    if (this.error || this.#cancelled.delete(number)) return this.session.drop('cancelled')
    if (hasExpired(record)) {
      this.session.drop('expired')
      return this.#answer({ kind: RecordKind.Error, number, data: utf8(REFUSED_AS_EXPIRED) })
    }
    const request = new AbortController()
    const timeLeft = Math.min(arrivedAt + timeout / 1000 - performance.now(), MAX_DELAY)
    const timer = timeout ? setTimeout(() => request.abort(timedOut()), timeLeft) : undefined
    this.#running.set(number, request)
    try {
      const reply = toBytes((await handler(data, { isRequest: true, signal: request.signal })) ?? empty)
      checkSize(reply, this.isReliable)
      this.#answer({ kind: RecordKind.Reply, number, data: reply })
    } catch (error) {
      const { detail, code } = describeFailure(error, this.session.hasFeatures)
      this.#answer({ kind: RecordKind.Error, number, data: utf8(detail), code })
    }
    clearTimeout(timer)
    this.#running.delete(number)
    this.onProgress()
  }

  #answer(answer: ChannelRecord): void {
    if (!this.error) this.enqueue({ record: encodeRecord(answer) })
  }
}

function hasExpired({ lifetime = 0, timeout = 0, arrivedAt }: Waiting): boolean {
  const limit = Math.min(lifetime || Infinity, timeout || Infinity)
  return limit < Infinity && (performance.now() - arrivedAt) * 1000 > limit
}
