import type { Data } from './data.js'

export interface MessageInfo {
  /** The node waits for what the handler returns or throws. */
  readonly isRequest: boolean
  /** Aborts when the caller stops waiting, or the connection ends. */
  readonly signal: AbortSignal
}

/**
 * Takes a message from the node, and owns its data. One-way messages come one at a time: the next waits for the
 * promise of the last. Requests run concurrently, and the result is the reply.
 */
// eslint-disable-next-line @typescript-eslint/no-invalid-void-type -- a handler of one-way messages returns nothing
export type Handler = (data: Uint8Array, info: MessageInfo) => Data | void | Promise<Data | void>

/**
 * Bytes of any length, both ways. Closing `writable` ends our direction, and resolves once all of it has reached the
 * node. Aborting it resets the stream. A stream is released once `writable` is closed, and `readable` has ended or is cancelled.
 */
export interface Stream {
  readonly readable: ReadableStream<Uint8Array>
  readonly writable: WritableStream<Data>
}

/** Takes a stream that the node has opened. That is closed when the promise resolves, and reset if it rejects. */
export type StreamHandler = (stream: Stream) => void | Promise<void>

/** What a client serves, on one connection after another. */
export class Handlers {
  readonly messages = new Map<string, Handler>()
  readonly streams = new Map<string, StreamHandler>()
  /** The client is closing, and accepts no new channel. */
  areClosed = false
  readonly #draining = new Map<string, Promise<unknown>>()

  /** Keeps a protocol's later channels waiting while one that has ended still has messages to handle. */
  holdSuccessors(protocol: string, drained: Promise<void>): void {
    const all = Promise.all([this.#draining.get(protocol), drained]).then(() => {
      if (this.#draining.get(protocol) === all) this.#draining.delete(protocol)
    })
    this.#draining.set(protocol, all)
  }

  predecessorOf(protocol: string): Promise<unknown> | undefined {
    return this.#draining.get(protocol)
  }
}
