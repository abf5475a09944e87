import { dial } from './missive.min.js'

const [field, chat, form, transport, rtt, rate, trouble] = ['field', 'chat', 'say', 'transport', 'rtt', 'rate', 'trouble'].map((id) =>
  document.getElementById(id),
)
const complain = (error) => (trouble.textContent = error?.message ?? '')
const colourOf = (name) => `oklch(80% 0.15 ${[...name].reduce((hash, letter) => (hash * 37 + letter.codePointAt(0)) % 360, 0)})`

// The address is asked for before each dial, because a restarted server has another.
const address = async (signal) => (await fetch('address', { signal })).text()
// Once it has connected, a client reconnects by itself.
const connect = () =>
  dial(address).catch(async (error) => {
    complain(error)
    await new Promise((resolve) => setTimeout(resolve, 2000))
    return connect()
  })
const client = await connect()

// The connection

function showTransport(event, otherwise = 'Reconnecting…') {
  transport.dataset.transport = client.transport ?? ''
  transport.textContent = { webtransport: 'WebTransport', websocket: 'WebSocket' }[client.transport] ?? otherwise
  complain(event.error ?? client.fallback)
}
client.addEventListener('connect', showTransport)
client.addEventListener('disconnect', showTransport)
client.closed.catch((error) => showTransport({ error }, 'Disconnected'))

let states = 0
setInterval(async () => {
  rate.textContent = states
  states = 0
  const ms = client.transport && (await client.ping().catch(complain))
  rtt.textContent = typeof ms === 'number' ? `${ms.toFixed(1)} ms` : '–'
}, 1000)

// The dots

/** By a player's number. */
const dots = new Map()
let me, goal, asking

client.addEventListener('connect', () => {
  dots.clear() // the numbers may be others' now
  field.replaceChildren()
})

client.handle('/state/1', (data) => {
  const state = new DataView(data.buffer, data.byteOffset, data.byteLength)
  const gone = new Map(dots)
  states++
  for (let i = 8; i < data.length; i += 4) {
    const [number, x, y] = [state.getUint16(i), data[i + 2], data[i + 3]]
    const dot = dots.get(number)
    if (dot) Object.assign(dot.style, { left: `${x / 2.55}%`, top: `${y / 2.55}%` })
    else asking ??= addDots().catch(complain).finally(() => (asking = undefined))
    if (dot?.classList.contains('you')) me = [x, y]
    gone.delete(number)
  }
  for (const [number, dot] of gone) {
    dots.delete(number)
    dot.remove()
  }
  steer()
})

async function addDots() {
  const { you, names } = JSON.parse(new TextDecoder().decode(await client.request('/names/1')))
  for (const [key, name] of Object.entries(names)) {
    const number = Number(key)
    if (dots.has(number)) continue
    const dot = element('div', element('span', name))
    dot.className = number === you ? 'dot you' : 'dot'
    dot.style.color = colourOf(name)
    dots.set(number, dot)
    field.append(dot)
  }
}

// Moving

const arrows = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }
const held = new Set()

/** Tells the server where to head, until the dot is there. A lost move does not matter, for the next replaces it. */
function steer() {
  if (!me) return
  if (held.size > 0) goal = Uint8ClampedArray.from(me, (at, axis) => [...held].reduce((to, key) => to + 20 * arrows[key][axis], at))
  if (goal && goal.join() !== me.join()) client.send('/move/1', goal, { latest: true }).catch(complain)
}

function point(event) {
  if (!event.buttons) return
  const { left, top, width, height } = field.getBoundingClientRect()
  goal = Uint8ClampedArray.of((255 * (event.clientX - left)) / width, (255 * (event.clientY - top)) / height)
}
field.addEventListener('pointerdown', point)
field.addEventListener('pointermove', point)
addEventListener('keydown', ({ key, target }) => key in arrows && target !== form.line && held.add(key))
addEventListener('keyup', ({ key }) => held.delete(key))
addEventListener('blur', () => held.clear())

// Chat

client.handle('/chat/1', (data) => {
  const line = new TextDecoder().decode(data)
  const [, name, said] = /^(.*?): (.*)$/s.exec(line) ?? []
  const item = name ? element('li', element('b', name), said) : element('li', line)
  if (name) item.firstChild.style.color = colourOf(name)
  chat.append(item)
  if (chat.children.length > 200) chat.firstChild.remove()
  chat.scrollTop = chat.scrollHeight
})

form.addEventListener('submit', (event) => {
  event.preventDefault()
  const line = form.line.value
  form.reset()
  client.send('/chat/1', line).catch((error) => {
    complain(error)
    form.line.value ||= line
  })
})

/** Strings become text, and never markup. */
function element(tag, ...children) {
  const made = document.createElement(tag)
  made.append(...children)
  return made
}
