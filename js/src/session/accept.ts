// Judging the header of a channel that the node has opened.

import type { Handlers } from '../handlers.js'
import { Kind, Reason, staticNames, Waived, type ProtocolId, type Reset, type StreamHeader } from '../wire/messages.js'
import { defaultLayers } from './channel.js'

/** Of a header and its alternatives, the first that is served. */
export interface Choice {
  protocol: string
  id?: ProtocolId
  initialPayload?: Uint8Array
}

export function choose(header: StreamHeader, handlers: Handlers): Choice | undefined {
  const { kind = Kind.Stream, alternatives = [] } = header
  if (kind > Kind.PrivateMessages) return undefined
  const served = kind === Kind.Stream ? handlers.streams : handlers.messages
  return [header, ...alternatives]
    .map(({ protocol: id, initialPayload }) => ({ protocol: id?.name ?? staticNames[id?.staticId ?? 0] ?? '', id, initialPayload }))
    .find(({ protocol }) => served.has(protocol))
}

/** Returns the refusal of a header whose terms or layers this client lacks. */
export function checkTerms(header: StreamHeader, hasOwnStreams: boolean): Reset | undefined {
  const { kind = Kind.Stream, waived = 0, layers } = header
  const isUnreliable = (waived & Waived.Reliable) !== 0
  if (isUnreliable && kind !== Kind.Messages && kind !== Kind.PrivateMessages) {
    return { reason: Reason.Invalid, detail: 'only messages can be unreliable' }
  }
  if (!layers) return undefined
  const known = defaultLayers(header, hasOwnStreams)
  if (hasOwnStreams && isUnreliable && layers[0] === 'repeat') known.unshift('repeat')
  const missing = layers.find((name) => !known.includes(name))
  if (missing !== undefined) return { reason: Reason.Layer, detail: missing }
  return layers.join() === known.join() ? undefined : { reason: Reason.Invalid, detail: 'the layers do not give the guarantees' }
}
