package typed

import (
	"errors"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

type protobufCodec struct{}

func (protobufCodec) Encoder(zero any) ([]byte, func([]byte, any) ([]byte, error), error) {
	if _, ok := zero.(proto.Message); !ok {
		return nil, nil, errors.New("it is not a generated protobuf message")
	}
	return nil, func(dst []byte, value any) ([]byte, error) {
		return proto.MarshalOptions{}.MarshalAppend(dst, value.(proto.Message))
	}, nil
}

func (protobufCodec) Decoder(description []byte) (func([]byte, any) error, error) {
	if len(description) > 0 {
		return nil, errors.New("the peer uses another codec than protobuf")
	}
	return func(data []byte, value any) error {
		m := value.(proto.Message)
		if err := proto.Unmarshal(data, m); err != nil {
			return err
		}
		return checkFields(m.ProtoReflect())
	}, nil
}

// checkFields finds a field whose type has changed. Protobuf puts it among the
// unknown ones, where it would pass for a zero.
func checkFields(m protoreflect.Message) error {
	fields := m.Descriptor().Fields()
	for unknown := m.GetUnknown(); len(unknown) > 0; {
		number, _, size := protowire.ConsumeField(unknown) // Unmarshal has checked it
		if field := fields.ByNumber(number); field != nil {
			return fmt.Errorf("field %s did not come as %v", field.FullName(), field.Kind())
		}
		unknown = unknown[size:]
	}
	var err error
	for i := 0; i < fields.Len() && err == nil; i++ {
		switch field := fields.Get(i); {
		case field.Message() == nil || !m.Has(field):
		case field.IsList():
			for list, j := m.Get(field).List(), 0; j < list.Len() && err == nil; j++ {
				err = checkFields(list.Get(j).Message())
			}
		case !field.IsMap():
			err = checkFields(m.Get(field).Message())
		case field.MapValue().Message() != nil:
			m.Get(field).Map().Range(func(_ protoreflect.MapKey, v protoreflect.Value) bool {
				err = checkFields(v.Message())
				return err == nil
			})
		}
	}
	return err
}
