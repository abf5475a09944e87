// Errors, to and from the wire.

import { messageOf, MissiveError, printable, RemoteError, type ErrorCode } from '../errors.js'
import { text, utf8 } from '../wire/bytes.js'
import { Reason, type Reset } from '../wire/messages.js'

const MAX_TEXT = 4000
const REFUSED_FOR_LIMIT = 'refused for a limit: '
export const REFUSED_AS_EXPIRED = 'refused, for it has expired'

const meanings: Record<number, [ErrorCode, string] | undefined> = {
  [Reason.Unsupported]: ['unsupported', 'the node does not serve the protocol'],
  [Reason.Layer]: ['guarantees', 'the node lacks a layer'],
  [Reason.Guarantees]: ['guarantees', 'the node needs other guarantees'],
  [Reason.Limit]: ['limit', 'the node is over a limit'],
  [Reason.Closing]: ['peer-closed', 'the node is closing'],
  [Reason.Done]: ['reset', 'the node has closed the stream'],
}

export function errorOfReset({ reason = 0, detail = '', code, notRun }: Reset): MissiveError {
  if (reason === Reason.Failed) return new RemoteError(printable(detail), code)
  const [errorCode, meaning] = meanings[reason] ?? ['reset', 'the node has reset the channel']
  return new MissiveError(errorCode, detail ? `${meaning}: ${printable(detail)}` : meaning, { notRun })
}

/** Reads the answer to a request that has failed. */
export function errorOfAnswer(bytes: Uint8Array, code?: number): MissiveError {
  const message = printable(text(bytes))
  if (!code && message.startsWith(REFUSED_FOR_LIMIT)) return new MissiveError('limit', message, { notRun: true })
  if (!code && message === REFUSED_AS_EXPIRED) return new MissiveError('expired', message, { notRun: true })
  return new RemoteError(message, code)
}

/** Returns what the node is told of a handler's failure. A text that would pass for a refusal gets a space. */
export function describeFailure(thrown: unknown, withCode: boolean): { detail: string; code?: number } {
  const message = text(utf8(messageOf(thrown)).subarray(0, MAX_TEXT))
  const isLikeRefusal = message.startsWith(REFUSED_FOR_LIMIT) || message === REFUSED_AS_EXPIRED
  const code = withCode && thrown instanceof RemoteError && thrown.status ? thrown.status >>> 0 : undefined
  return { detail: isLikeRefusal ? ` ${message}` : message, code }
}
