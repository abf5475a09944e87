import type { Muxer } from '../session/muxer.js'
import type { Deframer } from '../wire/bytes.js'
import type { NoiseExtensions, StaticId } from '../wire/messages.js'
import type { Pipe } from './pipe.js'
import type { Proven } from './secure.js'

/** An attempt that has got far enough to win the race. It ends when the signal that it was given aborts. */
export interface Carrier {
  proven: Proven
  /** What we say in the last Noise message. */
  extensions: NoiseExtensions
  muxerId: StaticId
  /** `input` has what came after the ConnectionResponse. */
  openMuxer(pipe: Pipe, input: Deframer): Muxer
}
