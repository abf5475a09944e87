import { malformed, type MissiveError } from '../errors.js'
import { Control } from '../wire/messages.js'
import { encodeRecord, RecordKind, type ChannelRecord } from '../wire/record.js'
import { Channel, type Setup } from './channel.js'

const MAX_CONTROL = 64 << 10

/** Either end's control channel. Each sends on its own, and the connection ends with either. */
export class ControlChannel extends Channel {
  readonly #onControl: (control: Control) => void
  readonly #onEnd: (error: MissiveError) => void

  constructor(setup: Setup, onControl: (control: Control) => void, onEnd: (error: MissiveError) => void) {
    super(setup)
    this.#onControl = onControl
    this.#onEnd = onEnd
  }

  /** How many bytes wait for credit. */
  get backlog(): number {
    return this.packer.cost
  }

  send(control: Control): number {
    return this.enqueue({ record: encodeRecord({ kind: RecordKind.Message, data: Control.encode(control) }) })
  }

  /** Asks for an acknowledgement at once, and returns a test of whether that has come. */
  probe(): () => boolean {
    const place = this.send({ cancel: {} })
    this.pump()
    this.lane.ping()
    return () => this.arrived >= place
  }

  protected onRecord({ kind, data }: ChannelRecord): void {
    if (data.length > MAX_CONTROL) throw malformed(`a control message has ${data.length} bytes`)
    if (kind === RecordKind.Message) this.#onControl(Control.decode(data))
    else this.session.drop('unknown_frame')
  }

  protected onEnd(error: MissiveError): void {
    this.#onEnd(error)
  }
}
