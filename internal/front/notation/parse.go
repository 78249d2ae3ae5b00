package notation

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"regexp"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/units"
)

// MaxJSON returns the size of the longest JSON that a message within the limits can have.
func MaxJSON(maxPayload int) int {
	const (
		longestEscape = len(`\u0000`)
		otherParts    = 128 << 10
	)
	return longestEscape * (maxPayload + otherParts)
}

// outgoing is the JSON of a message to publish. It has every field of [Message], so that what was read from
// one queue can be published to another. Those that a queue assigns are ignored.
type outgoing struct {
	Message
	// ID and Headers take the place of the Message's, so that a null shows.
	ID      *string            `json:"id"`
	Headers map[string]*string `json:"headers"`
	Delay   string             `json:"delay"`
	At      string             `json:"at"`
	// Size and KeySize are what the HTTP API says of the whole payload and key.
	Size    int `json:"size"`
	KeySize int `json:"key_size"`
}

// PreviewBytes is how much a preview has of a key and a payload, less what it takes to cut between two characters.
const PreviewBytes = 4096

// checkWhole refuses a field that a preview has cut off. Any other size is let pass, since a script may have edited the field.
func checkWhole(field, sizeField string, content []byte, size int) error {
	if n := len(content); n < size && n <= PreviewBytes && n > PreviewBytes-utf8.UTFMax {
		return fmt.Errorf("this is a preview, with %d of its %s's %d bytes: read the whole message, or leave out %q", n, field, size, sizeField)
	}
	return nil
}

// ParseMessage reads one JSON object with the fields of [Message], and perhaps "delay" or "at". What it
// leaves out comes from defaults, and it needs a key unless defaults has one that is not nil. A time
// without a zone is in zone. The limits on a message are left to the publisher.
func ParseMessage(text []byte, defaults client.Outgoing, zone *time.Location) (client.Outgoing, error) {
	in, err := decode(text)
	if err != nil {
		return client.Outgoing{}, err
	}
	out := defaults
	if *in.ID != leftOut {
		out.ID = *in.ID
	}
	var keyErr, payloadErr, headersErr error
	out.Key, keyErr = eitherField("key", in.Key, in.KeyBase64, defaults.Key)
	out.Payload, payloadErr = eitherField("payload", in.Payload, in.PayloadBase64, defaults.Payload)
	out.Headers, headersErr = mergeHeaders(defaults.Headers, in.Headers)
	if err := cmp.Or(keyErr, payloadErr, headersErr, in.setTimes(&out, zone)); err != nil {
		return client.Outgoing{}, err
	}
	if out.Key == nil {
		return client.Outgoing{}, errors.New(`the message has no "key"`)
	}
	if err := cmp.Or(checkWhole("key", "key_size", out.Key, in.KeySize), checkWhole("payload", "size", out.Payload, in.Size)); err != nil {
		return client.Outgoing{}, err
	}
	return out, nil
}

// leftOut tells a field that is left out from one that is null. It is not UTF-8, so no JSON string equals it.
const leftOut = "\xff"

// decode refuses the text that package json would change in silence.
func decode(text []byte) (in outgoing, _ error) {
	text = bytes.TrimSpace(text)
	switch {
	case !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0:
		return in, errors.New(`the text is not UTF-8: convert it, or put binary data in "payload_base64"`)
	case bytes.HasPrefix(text, []byte("[")):
		return in, errors.New("want a JSON object, and got an array: jq -c '.[]' puts each of its elements on a line")
	case !bytes.HasPrefix(text, []byte("{")):
		return in, fmt.Errorf(`want a JSON object such as {"key":"k","payload":"text"}, and got %.40q`, text)
	}
	in.Key, in.Payload, in.ID = new(leftOut), new(leftOut), new(leftOut)
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&in); err != nil {
		return in, explainJSON(err)
	}
	// jq writes null for a field that it does not find, and an empty message would hide that.
	if in.Payload == nil && in.PayloadBase64 == nil {
		return in, errors.New(`"payload" is null: for an empty message, write ""`)
	}
	if in.Key == nil && in.KeyBase64 == nil {
		return in, errors.New(`"key" is null: give one, or leave the field out`)
	}
	if in.ID == nil || *in.ID == "" {
		return in, errors.New(`"id" is null or empty, so a repeat would be stored again: give one, or leave the field out`)
	}
	if in.Payload != nil && *in.Payload == leftOut {
		in.Payload = nil
	}
	if in.Key != nil && *in.Key == leftOut {
		in.Key = nil
	}
	if rest := text[decoder.InputOffset():]; len(rest) > 0 {
		return in, fmt.Errorf("%.40q follows the JSON object: end each object with a line feed", rest)
	}
	if half := loneSurrogate(text); half != nil {
		return in, fmt.Errorf(`%s is half of a character: put binary data in "payload_base64"`, half)
	}
	return in, nil
}

// escapes matches each escape of a JSON text. Its group is half of a surrogate pair that lacks the other.
var escapes = regexp.MustCompile(`(?i)\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|\\.`)

func loneSurrogate(text []byte) []byte {
	if !bytes.Contains(text, []byte(`\ud`)) && !bytes.Contains(text, []byte(`\uD`)) {
		return nil
	}
	for {
		match := escapes.FindSubmatchIndex(text)
		switch {
		case match == nil:
			return nil
		case match[2] >= 0:
			return text[match[2]:match[3]]
		}
		text = text[match[1]:]
	}
}

// explainJSON puts an error of package json in terms of the text, and not of Go's types.
func explainJSON(err error) error {
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return explainMismatch(mismatch)
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("bad JSON at byte %d: %w", syntax.Offset, err)
	}
	if _, ok := errors.AsType[base64.CorruptInputError](err); ok {
		return fmt.Errorf("a field whose name ends in _base64 has %w", err)
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("the JSON object does not end: it is cut off, or spread over lines, which jq -c joins")
	}
	if name, ok := strings.CutPrefix(err.Error(), "json: unknown field "); ok {
		return fmt.Errorf("unknown field %.100s: a message has key, payload, headers, id, ttl, and delay or at", name)
	}
	return fmt.Errorf(`"sent" and "time" take an RFC 3339 time: %.200s`, err.Error()) // Only they have a decoder of their own.
}

func explainMismatch(err *json.UnmarshalTypeError) error {
	field, want := strings.TrimPrefix(err.Field, "Message."), "a string"
	switch {
	case field == "headers":
		want = "an object whose values are strings"
	case field == "payload":
		want = "a string (jq -c '.payload |= tojson' makes one)"
	case field == "id":
		want = "a string (jq -c '.id |= tostring' makes one)"
	case field == "delay" || field == "ttl":
		want = `a string with a unit, such as "90s"`
	case reflect.Zero(err.Type).CanInt():
		want = "a whole number"
	}
	return fmt.Errorf("%q has a JSON %.40s, and must be %s", field, err.Value, want)
}

// eitherField returns the bytes of a field that comes as text or as Base64.
func eitherField(name string, text *string, decoded, fallback []byte) ([]byte, error) {
	switch {
	case text != nil && decoded != nil:
		return nil, fmt.Errorf(`give %q or "%[1]s_base64", and not both`, name)
	case text != nil:
		return []byte(*text), nil
	case decoded != nil:
		return decoded, nil
	}
	return fallback, nil
}

// mergeHeaders lets a message's own headers replace the defaults, whose names are in lower case.
func mergeHeaders(defaults client.Headers, own map[string]*string) (client.Headers, error) {
	if len(own) == 0 {
		return defaults, nil
	}
	merged := make(client.Headers, len(own)+len(defaults))
	for name, value := range own {
		if value == nil {
			return nil, fmt.Errorf(`the header %.100q is null: leave it out, or write ""`, name)
		}
		if err := AddHeader(merged, name, *value); err != nil {
			return nil, err
		}
	}
	for name, value := range defaults {
		if _, replaced := merged[name]; !replaced {
			merged[name] = value
		}
	}
	return merged, nil
}

// AddHeader adds a header under its name in lower case, and refuses a second value for that name.
func AddHeader(headers client.Headers, name, value string) error {
	name = strings.Map(lowerASCII, name)
	if _, taken := headers[name]; taken {
		return fmt.Errorf("the header %.100q is given twice, and can have only one value", name)
	}
	headers[name] = value
	return nil
}

// lowerASCII leaves other letters alone, since Unicode would turn some of them into a valid name.
func lowerASCII(r rune) rune {
	if r < utf8.RuneSelf {
		return unicode.ToLower(r)
	}
	return r
}

func (in *outgoing) setTimes(out *client.Outgoing, zone *time.Location) (err error) {
	switch {
	case in.Delay != "" && in.At != "":
		return errors.New(`give "delay" or "at", and not both`)
	case in.Delay != "":
		out.At = time.Time{}
		if out.Delay, err = units.ParseDuration(in.Delay); err != nil {
			return fmt.Errorf(`"delay" is %.100q: %w`, in.Delay, err)
		}
	case in.At != "":
		out.Delay = 0
		if out.At, err = ParseTime(in.At, zone); err != nil {
			return fmt.Errorf(`"at" is %.100q: %w`, in.At, err)
		}
	}
	if in.TTL != "" {
		if out.TTL, err = ParseTTL(in.TTL); err != nil {
			return fmt.Errorf(`"ttl" is %.100q: %w`, in.TTL, err)
		}
	}
	return nil
}
