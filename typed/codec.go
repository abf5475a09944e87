package typed

// A Codec turns values into bytes. Each value passed to it points to a registered type.
// A codec, and the functions it returns, must be safe for concurrent use.
type Codec interface {
	// Encoder prepares to encode values of zero's type, or says why it cannot. The
	// description is what a peer must be told before any value: once if messages are reliable
	// and ordered, and otherwise with each. Values must be decodable in any order after it.
	Encoder(zero any) (description []byte, encode func(dst []byte, value any) ([]byte, error), err error)
	// Decoder prepares to decode values that a peer has so described. Decoding must
	// not keep data, and a failure must not spoil later values.
	Decoder(description []byte) (decode func(data []byte, value any) error, err error)
}

var (
	// Gob encodes plain structs, and matches their fields by name.
	// It refuses fields of interface type, whose descriptions would come mid-value.
	Gob Codec = gobCodec{}
	// Protobuf encodes generated messages, and matches their fields by number. It needs
	// no description, so its unreliable messages are the smaller.
	Protobuf Codec = protobufCodec{}
)
