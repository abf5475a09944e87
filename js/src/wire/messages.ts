// The fields of noise.proto, multiselect.proto and control.proto that a dialer without paths uses.

import { bool, bytes, fixed64, message, repeated, sint, string, uint, type Of } from './protobuf.js'

export const NoiseExtensions = message({
  webtransportCerthashes: [1, repeated(bytes)],
  streamMuxers: [2, repeated(string)],
  multiselect: [1032, bool],
})
export type NoiseExtensions = Of<typeof NoiseExtensions>

export const NoisePayload = message({ identityKey: [1, bytes], identitySig: [2, bytes], extensions: [4, NoiseExtensions] })

export const ProtocolId = message({ name: [1, string], staticId: [2, uint], ephemeralId: [3, uint] })
export type ProtocolId = Of<typeof ProtocolId>

/** The one optional feature that this client has: timed and coded records, `latest`, `kick` and `not_run`. */
export const FEATURES = 64

export const enum StaticId {
  Multigram = 1,
  Control = 4,
  OwnStreams = 9,
}

/** The protocols that a node names by static id, of those that a client could serve. */
export const staticNames: Record<number, string | undefined> = {
  5: '/ipfs/id/1.0.0',
  6: '/ipfs/id/push/1.0.0',
  7: '/ipfs/ping/1.0.0',
  8: '/perf/1.0.0',
}

export const MULTIPLEXED = 1

export const ConnectionRequest = message({
  isInitiator: [1, bool],
  connType: [2, uint],
  supportedMuxers: [3, repeated(ProtocolId)],
  features: [15, uint],
  instance: [16, fixed64],
  token: [21, bytes],
})

export const enum Status {
  Ok = 1,
  NotAdmitted = 103,
  Limit = 200,
}

export const ConnectionResponse = message({ status: [3, uint], errorMsg: [4, string], features: [15, uint] }, 'status')

export const enum Kind {
  Stream,
  Messages,
  PrivateMessages,
  Control,
}

export const enum Waived {
  Reliable = 1,
  Ordered = 2,
}

const Alternative = message({ protocol: [1, ProtocolId], initialPayload: [2, bytes] }, 'protocol')

export const StreamHeader = message(
  {
    protocol: [1, ProtocolId],
    initialPayload: [2, bytes],
    isResponse: [3, bool],
    alternatives: [4, repeated(Alternative)],
    kind: [16, uint],
    channel: [17, uint],
    waived: [18, uint],
    layers: [19, repeated(string)],
    priority: [20, sint],
    isRequest: [21, bool],
    latest: [28, bool],
  },
  'protocol',
)
export type StreamHeader = Of<typeof StreamHeader>

export const enum Reason {
  Unsupported = 1,
  Layer,
  Guarantees,
  Limit,
  Closing,
  Invalid,
  Failed,
  Aborted,
  Done,
}

const Reset = message({ channel: [1, uint], reason: [2, uint], detail: [3, string], code: [4, uint], notRun: [5, bool] })
export type Reset = Of<typeof Reset>

export const Control = message({
  resetChannel: [1, Reset],
  cancel: [2, message({ channel: [1, uint], request: [2, uint] })],
  goAway: [3, message({ done: [1, bool], final: [2, bool], closing: [3, bool] })],
  kick: [6, message({ reason: [1, string] })],
})
export type Control = Of<typeof Control>
