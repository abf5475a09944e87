// What a channel may ask of its session, and a session of its client.

import type { MissiveError } from '../errors.js'
import type { Handlers } from '../handlers.js'
import type { Control, Reset } from '../wire/messages.js'

/** Why the client has discarded something. The names are those of a Go node's statistics. */
export type DropReason =
  | 'superseded' // a newer `latest` message took its place
  | 'stale' // overtaken on an ordered, unreliable channel
  | 'duplicate'
  | 'incomplete' // part of an unreliable message was lost
  | 'expired'
  | 'queue_full' // the oldest unreliable message made room
  | 'cancelled' // a request that nobody waited for any more
  | 'no_handler'
  | 'handler_failed'
  | 'closed_channel'
  | 'unknown_frame'

export interface ClientContext {
  readonly handlers: Handlers
  drop(reason: DropReason): void
  /** A call that waits may now get on. */
  notify(): void
  /** Messages of the protocol may not have arrived. */
  doubt(protocol: string, cause: MissiveError): void
}

export interface SessionContext extends ClientContext {
  /** The node has feature 64. */
  readonly hasFeatures: boolean
  /** The least round trip that has been seen, in ms. */
  leastRtt: number
  /** Counts received bytes that are kept, or releases them. Returns false if there are too many. */
  hold(bytes: number): boolean
  sendControl(control: Control): void
  /** Forgets a channel that has ended. With a reset, it is we who end it. */
  release(id: number, reset?: Reset): void
}
