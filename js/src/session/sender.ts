import { MissiveError, notRun } from '../errors.js'
import { timedOut } from '../waiting.js'
import { Reason, type Reset } from '../wire/messages.js'
import { encodeRecord, RecordKind, type ChannelRecord } from '../wire/record.js'
import { Channel } from './channel.js'
import { errorOfAnswer } from './reset.js'

/** A message or a request, as its caller has given it. */
export interface Call {
  data: Uint8Array
  /** When an unreliable one is no longer worth sending, as performance.now() counts. */
  expires?: number
  /** When a request's caller stops waiting, likewise. */
  deadline?: number
  signal?: AbortSignal
}

/** A message channel that we have opened: one protocol's messages and requests with the same options. */
export class Sender extends Channel {
  readonly #requests = new Map<number, (outcome: Uint8Array | Error) => void>()
  #nextRequest = 0
  #cancelledEarly: number[] = [] // the node would not know the channel yet
  /** The place of the last one-way message among the channel's records, or 0. */
  lastMessage = 0

  override get isBusy(): boolean {
    return super.isBusy || this.#requests.size > 0
  }

  /** Reports whether the messages up to a place have reached the node. Of unreliable ones, only that it takes them. */
  hasDelivered(place: number): boolean {
    return place === 0 || (this.isAccepted && (!this.isReliable || this.arrived >= place))
  }

  send({ data, expires }: Call): void {
    this.lastMessage = this.enqueue({ record: encodeRecord({ kind: RecordKind.Message, data }), expires })
  }

  request({ data, expires, deadline, signal }: Call): Promise<Uint8Array> {
    const number = this.#nextRequest++
    const timeout = deadline && this.session.hasFeatures ? Math.max(1, Math.round((deadline - performance.now()) * 1000)) : 0
    return new Promise((resolve, reject) => {
      const cancel = () => {
        forget()
        reject(signal?.reason as Error)
        this.#cancel(number)
      }
      const forget = () => {
        this.#requests.delete(number)
        signal?.removeEventListener('abort', cancel)
        this.session.notify()
      }
      const settle = (outcome: Uint8Array | Error) => {
        forget()
        if (!(outcome instanceof Error)) resolve(outcome)
        // The handler has the same deadline, and its failure may come before our own timer fires.
        else reject(deadline && performance.now() >= deadline ? timedOut() : outcome)
      }
      const onDropped = () => settle(new MissiveError('expired', 'the request was dropped before it left', { notRun: true }))
      this.#requests.set(number, settle)
      signal?.addEventListener('abort', cancel)
      this.enqueue({ record: encodeRecord({ kind: RecordKind.Request, number, data, timeout }), expires, onDropped })
    })
  }

  /** The node has said that all its answers have arrived, and that it starts nothing more. */
  onFinal(error: MissiveError): void {
    if (this.isReliable) this.#failRequests(notRun(error))
  }

  override onAnswer(): void {
    super.onAnswer()
    for (const number of this.#cancelledEarly) this.#cancel(number)
    this.#cancelledEarly = []
  }

  protected onRecord({ kind, number = 0, data, code }: ChannelRecord): void {
    const settle = this.#requests.get(number)
    if (kind !== RecordKind.Reply && kind !== RecordKind.Error) this.session.drop('unknown_frame')
    else if (!settle) this.session.drop('cancelled')
    else settle(kind === RecordKind.Reply ? new Uint8Array(data) : errorOfAnswer(data, code))
  }

  protected onEnd(error: MissiveError, reset?: Reset): void {
    this.#failRequests(error)
    // A refusal may come after the messages have arrived, if their handler has gone.
    const isRefused = reset !== undefined && reset.reason !== Reason.Aborted
    const isInDoubt = isRefused ? this.lastMessage > 0 : this.isReliable && !this.hasDelivered(this.lastMessage)
    if (isInDoubt) this.session.doubt(this.protocol, error)
    while (!this.isReliable && this.packer.shift()) this.session.drop('closed_channel')
  }

  #cancel(request: number): void {
    if (this.isAccepted) this.session.sendControl({ cancel: { channel: this.id, request } })
    else this.#cancelledEarly.push(request)
  }

  #failRequests(error: MissiveError): void {
    for (const settle of this.#requests.values()) settle(error)
  }
}
