package typed

// Each type has a gob stream of its own. The description is the start of that stream:
// the type's definitions and a zero value. What follows depends on nothing else, so a
// skipped, failed or overtaken value harms no other.

import (
	"bytes"
	"encoding"
	"encoding/gob"
	"errors"
	"fmt"
	"reflect"
	"sync"
)

type gobCodec struct{}

type gobEncoder struct {
	stream *gob.Encoder
	out    []byte
}

func (e *gobEncoder) Write(b []byte) (int, error) {
	e.out = append(e.out, b...)
	return len(b), nil
}

func (e *gobEncoder) encode(dst []byte, value any) ([]byte, error) {
	e.out = dst
	err := e.stream.Encode(value)
	dst, e.out = e.out, nil
	return dst, err
}

func startGob(zero any) (*gobEncoder, []byte, error) {
	e := new(gobEncoder)
	e.stream = gob.NewEncoder(e)
	description, err := e.encode(nil, zero)
	return e, description, err
}

func (gobCodec) Encoder(zero any) ([]byte, func([]byte, any) ([]byte, error), error) {
	if err := checkPlain(reflect.TypeOf(zero), map[reflect.Type]bool{}); err != nil {
		return nil, nil, err
	}
	_, description, err := startGob(zero)
	// Gob numbers types once in a process, so every encoder continues the same description.
	started := sync.Pool{New: func() any {
		e, _, _ := startGob(zero) // it worked above
		return e
	}}
	return description, func(dst []byte, value any) ([]byte, error) {
		e := started.Get().(*gobEncoder)
		defer started.Put(e)
		return e.encode(dst, value)
	}, err
}

// checkPlain refuses a type in which gob would meet an interface.
func checkPlain(t reflect.Type, seen map[reflect.Type]bool) error {
	if t.Kind() == reflect.Interface {
		return fmt.Errorf("%v is an interface; use a struct with a pointer for each choice", t)
	}
	pointer := reflect.PointerTo(t)
	if seen[t] || pointer.Implements(reflect.TypeFor[gob.GobEncoder]()) || pointer.Implements(reflect.TypeFor[encoding.BinaryMarshaler]()) {
		return nil
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Map:
		return errors.Join(checkPlain(t.Key(), seen), checkPlain(t.Elem(), seen))
	case reflect.Pointer, reflect.Slice, reflect.Array:
		return checkPlain(t.Elem(), seen)
	case reflect.Struct:
		for field := range t.Fields() {
			if !field.IsExported() {
				continue
			}
			if err := checkPlain(field.Type, seen); err != nil {
				return fmt.Errorf("field %s: %w", field.Name, err)
			}
		}
	}
	return nil
}

func (gobCodec) Decoder(description []byte) (func([]byte, any) error, error) {
	var mu sync.Mutex
	in := bytes.NewReader(description)
	stream := gob.NewDecoder(in)
	if err := stream.DecodeValue(reflect.Value{}); err != nil {
		return nil, fmt.Errorf("no gob description: %w", err)
	}
	return func(data []byte, value any) error {
		if !isGobValue(data) {
			return errors.New("not a gob value")
		}
		mu.Lock()
		defer mu.Unlock()
		in.Reset(data)
		return stream.Decode(value)
	}, nil
}

// isGobValue reports whether data is one value. Gob would also take definitions, and
// keep them for ever, and would allocate for a length that data does not have.
func isGobValue(data []byte) bool {
	size, data := gobUint(data)
	id, _ := gobUint(data)
	return size == uint64(len(data)) && id != 0 && id&1 == 0 // a definition's id is negative
}

// gobUint returns 0 for a number that is cut short.
func gobUint(data []byte) (n uint64, rest []byte) {
	if len(data) > 0 && data[0] < 0x80 {
		return uint64(data[0]), data[1:]
	}
	if len(data) == 0 || 256-int(data[0]) > min(8, len(data)-1) {
		return 0, nil
	}
	end := 1 + 256 - int(data[0])
	for _, b := range data[1:end] {
		n = n<<8 | uint64(b)
	}
	return n, data[end:]
}
