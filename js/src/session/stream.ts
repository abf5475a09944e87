import { toBytes, type Data } from '../data.js'
import { MissiveError } from '../errors.js'
import type { Stream, StreamHandler } from '../handlers.js'
import { Queue } from '../queue.js'
import { Waiting } from '../waiting.js'
import { empty } from '../wire/bytes.js'
import { Reason, type Reset } from '../wire/messages.js'
import { RECORD_COST } from '../wire/pack.js'
import { encodeRecord, RecordKind, type ChannelRecord } from '../wire/record.js'
import { Channel, type Setup } from './channel.js'
import { describeFailure } from './reset.js'

/** With its heads, a record of this much fills a chunk. */
const RECORD_SIZE = (16 << 10) - 4

/** A stream of either end's. Each direction is data and then an end record, and a reset with DONE follows both. */
export class StreamChannel extends Channel {
  readonly stream: Stream
  readonly #unread = new Queue<Uint8Array>()
  readonly #waiting = new Waiting()
  /** The node has ended its direction, or we read no more. */
  #readEnded = false
  #writeEnded = false
  #lastData = 0 // its place among our records
  #unwritten = 0 // the chunks that `writable` has taken, and we have yet to queue
  #writeController?: WritableStreamDefaultController

  constructor(setup: Setup) {
    super(setup)
    const readable = new ReadableStream<Uint8Array>(
      { pull: (controller) => this.#pull(controller), cancel: () => this.#stopReading() },
      { highWaterMark: 0 },
    )
    const sink: UnderlyingSink<Data> = {
      start: (controller) => {
        this.#writeController = controller
        // A sink's own abort would wait for the write that is under way.
        controller.signal.addEventListener('abort', () => this.#abort())
      },
      write: (data) => this.#write(data),
      close: () => this.#closeWrite(),
    }
    const size = () => {
      this.#unwritten++
      return 1
    }
    this.stream = { readable, writable: new WritableStream(sink, { size }) }
  }

  override get isBusy(): boolean {
    return true
  }

  /** Runs the handler of a stream that the node has opened, and then closes that. */
  async serve(handler: StreamHandler): Promise<void> {
    try {
      await handler(this.stream)
      this.#stopReading()
      await this.#waiting.until(() => this.#unwritten === 0 || !!this.error) // writes that it has not awaited
      this.#endWriting()
    } catch (error) {
      const failure = describeFailure(error, this.session.hasFeatures)
      this.reset({ reason: Reason.Failed, ...failure }, new MissiveError('reset', failure.detail, { cause: error }))
    }
  }

  onRecord({ kind, data }: ChannelRecord): void {
    if (this.#readEnded) return
    if (kind === RecordKind.End) this.#readEnded = true
    else if (kind !== RecordKind.Message) this.session.drop('unknown_frame')
    else if (data.length > 0) {
      this.#unread.push(new Uint8Array(data))
      this.keep(data.length + RECORD_COST)
    }
    this.onProgress()
  }

  protected override onProgress(): void {
    super.onProgress()
    this.#waiting.notify()
    if (this.#readEnded && this.#writeEnded && this.isAccepted && this.arrived === this.packer.pushed) {
      this.reset({ reason: Reason.Done }, new MissiveError('closed', 'the stream is closed'))
    }
  }

  protected onEnd(error: MissiveError, reset?: Reset): void {
    this.keep(-this.kept) // what is unread is now the caller's, who may never read it
    // If the node has merely closed the stream, our direction may still end well.
    if (!this.#writeEnded && reset?.reason !== Reason.Done) this.#writeController?.error(error)
    this.#waiting.notify()
  }

  #abort(cause?: unknown): void {
    this.#writeController = undefined // `writable` is failing already
    this.reset({ reason: Reason.Aborted }, new MissiveError('reset', 'the stream was aborted', { cause }))
  }

  /** What has arrived can be read even after a reset. */
  #pull(controller: ReadableStreamDefaultController<Uint8Array>): Promise<void> {
    return this.#waiting.until(() => {
      const data = this.#take()
      if (data) controller.enqueue(data)
      else if (this.#readEnded) controller.close() // throws if the reader has cancelled, which then goes unheard
      else if (this.error) throw this.error
      else return false
      return undefined
    })
  }

  #take(): Uint8Array | undefined {
    const data = this.#unread.shift()
    if (data && !this.error) this.keep(-data.length - RECORD_COST)
    return data
  }

  #stopReading(): void {
    this.#readEnded = true
    while (this.#take());
    this.onProgress()
  }

  /** A write that fails resets the stream, so the node does not take a part for the whole. */
  async #write(data: Data): Promise<void> {
    try {
      await this.#enqueueAll(toBytes(data))
    } catch (error) {
      this.#abort(error)
      throw error
    }
    this.#unwritten--
    this.#waiting.notify()
  }

  async #enqueueAll(data: Uint8Array): Promise<void> {
    for (let offset = 0; offset < data.length; offset += RECORD_SIZE) {
      await this.#waiting.until(() => {
        if (this.error) throw this.error
        if (this.#writeEnded) throw new MissiveError('closed', 'the handler of the stream has returned')
        if (!this.hasRoom) return false
        this.#lastData = this.enqueue({ record: encodeRecord({ kind: RecordKind.Message, data: data.subarray(offset, offset + RECORD_SIZE) }) })
        return true
      })
    }
  }

  #endWriting(): void {
    if (!this.#writeEnded && !this.error) this.enqueue({ record: encodeRecord({ kind: RecordKind.End, data: empty }) })
    this.#writeEnded = true
  }

  /** Resolves once all that was written has reached the node. */
  async #closeWrite(): Promise<void> {
    this.#endWriting()
    await this.#waiting.until(() => {
      const hasArrived = this.isAccepted && this.arrived >= this.#lastData
      if (this.error && !hasArrived) throw this.error
      return hasArrived
    })
  }
}
