import { MissiveError } from '../errors.js'
import type { Bytes, Deframer } from '../wire/bytes.js'

/** A byte stream. */
export interface Pipe {
  /** Never waits or fails: credit bounds what is written, and `read` reports the end. */
  write(bytes: Bytes): void
  /** Gives nothing at the end. */
  read(): Promise<Uint8Array | undefined>
  /** Ends our direction after what was written, and on a WebSocket both. */
  close(): void
}

export const peerClosed = (cause?: unknown) => new MissiveError('peer-closed', 'the connection to the node has ended', { cause })

/** Reads into `input` until `take` finds what it wants there. */
export async function readUntil<T>(pipe: Pipe, input: Deframer, take: () => T | undefined): Promise<T> {
  for (;;) {
    const taken = take()
    if (taken !== undefined) return taken
    const bytes = await pipe.read()
    if (!bytes) throw peerClosed()
    input.push(bytes)
  }
}

/** Makes a pipe of a WebTransport stream. One that is reset just ends, for the control channel says why. */
export function streamPipe({ readable, writable }: WebTransportBidirectionalStream): Pipe & { stopReading(): void } {
  const reader = (readable as ReadableStream<Uint8Array>).getReader()
  const writer = writable.getWriter()
  const ignore = () => undefined
  return {
    write: (bytes) => void writer.write(bytes).catch(ignore),
    read: () => reader.read().then(({ value }) => value, ignore),
    close: () => void writer.close().catch(ignore),
    stopReading: () => void reader.cancel().catch(ignore),
  }
}
