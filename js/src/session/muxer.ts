// How a session's channels share a connection.

import type { Part, Reader } from '../wire/bytes.js'
import type { StreamHeader } from '../wire/messages.js'

/** Missive's own limit on a chunk, which keeps a large message from holding up the other channels. */
export const CHUNK_SIZE = 16 << 10

/** One channel's way through the muxer. */
export interface Lane {
  /** Its frames are datagrams, which may be lost or reordered. */
  readonly isLossy: boolean
  /** The most that a chunk may have. */
  readonly chunkSize: number
  announce(header: StreamHeader): void
  /** `onDone` is called once the frame has arrived, or on a lossy lane once it has left. */
  send(frame: Part[], onDone?: () => void): void
  /** Asks for a receipt at once. */
  ping(): void
  /** Ends the lane, after what was sent. */
  close(): void
}

/** The session, as its muxer sees it. Whatever these throw ends the connection. */
export interface MuxerOwner {
  /** The node has opened a channel. If that is refused, `lane` is not called. */
  onOpen(id: number, header: StreamHeader, lane: (unreliable: boolean) => Lane): void
  onAnswer(id: number): void
  onFrame(id: number, frame: Reader, isDatagram?: boolean): void
  /** A channel of ours will never be answered. */
  onUnanswered(id: number): void
  /** Something has come from the node. */
  onActivity(): void
}

export interface Muxer {
  /** Reads the connection, and rejects with why it has ended. */
  run(owner: MuxerOwner): Promise<never>
  open(id: number, unreliable: boolean): Lane
  /** Writes what would otherwise wait a moment. */
  flush(): void
}
