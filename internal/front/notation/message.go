// Package notation has the forms of text that roqctl and the HTTP API share, so that a script can use
// either: a message as JSON, and a place in a queue as people write it.
package notation

import (
	"time"
	"unicode/utf8"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/units"
)

// Message is the JSON of a message. Bytes that are not UTF-8 go into the Base64 field of their
// pair, because a JSON string cannot hold them. Only a stored message has an Offset and a Time.
type Message struct {
	Key             *string        `json:"key,omitempty"`
	KeyBase64       []byte         `json:"key_base64,omitempty"`
	ID              string         `json:"id,omitempty"`
	Publisher       *string        `json:"publisher,omitempty"`
	PublisherBase64 []byte         `json:"publisher_base64,omitempty"`
	Sent            time.Time      `json:"sent,omitzero"`
	Exchange        int            `json:"exchange,omitempty"`
	Offset          int64          `json:"offset,omitempty"`
	Time            time.Time      `json:"time,omitzero"`
	TTL             string         `json:"ttl,omitempty"`
	Headers         client.Headers `json:"headers,omitempty"`
	Payload         *string        `json:"payload,omitempty"`
	PayloadBase64   []byte         `json:"payload_base64,omitempty"`
}

// NewMessage returns the JSON of msg. Its Base64 fields share their bytes with msg.
func NewMessage(msg client.Message) Message {
	m := Message{ID: msg.ID(), Exchange: msg.Exchange, Offset: msg.Offset, Time: msg.Time.UTC(), Headers: msg.Headers()}
	if ttl := msg.TTL(); ttl > 0 {
		m.TTL = units.FormatDuration(ttl)
	}
	m.Key, m.KeyBase64 = TextOrBytes(msg.Key)
	m.Publisher, m.PublisherBase64 = TextOrBytes(msg.Publisher)
	m.Payload, m.PayloadBase64 = TextOrBytes(msg.Payload)
	// A plain publisher may send any eight bytes as its time, and JSON's years have four digits.
	if sent := msg.Sent.UTC(); sent.Year() >= 0 && sent.Year() <= 9999 {
		m.Sent = sent
	}
	return m
}

// TextOrBytes returns b as text if it is UTF-8, and otherwise as it is.
func TextOrBytes(b []byte) (*string, []byte) {
	if utf8.Valid(b) {
		return new(string(b)), nil
	}
	return nil, b
}
