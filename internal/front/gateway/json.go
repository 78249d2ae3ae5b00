package gateway

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/roq-go/roq/client"
)

// This file reads and writes the JSON frames that follow a HELLO.

// maxDocument leaves room for a message's largest headers, with every byte escaped.
const maxDocument = 256 << 10

var emptyObject = []byte("{}")

func decode(frame []byte, into any) error {
	if len(frame) > maxDocument {
		return fmt.Errorf("%w: a frame of JSON may have %d bytes, and this has %d", client.ErrTooLarge, maxDocument, len(frame))
	}
	decoder := json.NewDecoder(bytes.NewReader(frame))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("%w: %.100s cannot take a %.40s", errMalformed, cmp.Or(mismatch.Field, "the frame"), mismatch.Value)
	}
	if err != nil {
		return fmt.Errorf("%w: cannot read its JSON: %.200s", errMalformed, err.Error())
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return fmt.Errorf("%w: something follows its JSON in the same frame", errMalformed)
	}
	return nil
}

// decodeOnly decodes the arguments of a verb that takes just one frame of JSON.
func decodeOnly(args [][]byte, into any) error {
	if len(args) != 1 {
		return fmt.Errorf("%w: it must end with one frame of JSON, not with %d frames", errMalformed, len(args))
	}
	return decode(args[0], into)
}

// decodeMessage checks that args are queue/key, a payload and perhaps options, and decodes the last.
func decodeMessage(args [][]byte, options any) error {
	switch len(args) {
	case 2:
		return nil
	case 3:
		return decode(args[2], options)
	}
	return fmt.Errorf("%w: it must end with queue/key, a payload, and perhaps a frame of JSON", errMalformed)
}

// encode is for the gateway's own documents, which hold nothing that JSON cannot.
func encode(document any) []byte {
	text, _ := json.Marshal(document) //nolint:errchkjson // See above.
	return text
}

// millis is a duration that JSON gives in milliseconds, perhaps with a fraction.
type millis time.Duration

func (m *millis) UnmarshalJSON(text []byte) error {
	const longest = 100 * 366 * 24 * time.Hour
	var count float64
	if err := json.Unmarshal(text, &count); err != nil || count < 0 || count > float64(longest.Milliseconds()) {
		return fmt.Errorf("%.32s is not a number of milliseconds from 0 to 100 years", text)
	}
	*m = millis(math.Ceil(count * float64(time.Millisecond)))
	return nil
}

func microsOf(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMicro()
}

// messageInfo is all of a message but its key and its payload.
type messageInfo struct {
	Exchange   int            `json:"exchange"`
	Offset     int64          `json:"offset,omitempty"`
	TimeMicros int64          `json:"time_us,omitempty"`
	ID         string         `json:"id,omitempty"`
	Headers    client.Headers `json:"headers,omitempty"`
	Position   string         `json:"position,omitempty"`
}

func infoOf(m client.Message) messageInfo {
	return messageInfo{Exchange: m.Exchange, Offset: m.Offset, TimeMicros: microsOf(m.Time), ID: m.ID(), Headers: m.Headers()}
}
