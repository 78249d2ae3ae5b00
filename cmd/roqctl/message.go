package main

import (
	"time"
	"unicode/utf8"

	"github.com/roq-go/roq/client"
)

// messageReport is the JSON of a message. Bytes that are not UTF-8 go into the Base64 field of their
// pair, because a JSON string cannot hold them.
type messageReport struct {
	Key             *string   `json:"key,omitempty"`
	KeyBase64       []byte    `json:"key_base64,omitempty"`
	Publisher       *string   `json:"publisher,omitempty"`
	PublisherBase64 []byte    `json:"publisher_base64,omitempty"`
	Sent            time.Time `json:"sent,omitzero"`
	Payload         *string   `json:"payload,omitempty"`
	PayloadBase64   []byte    `json:"payload_base64,omitempty"`
}

func newMessageReport(msg client.Message) messageReport {
	var m messageReport
	m.Key, m.KeyBase64 = textOrBytes(msg.Key)
	m.Publisher, m.PublisherBase64 = textOrBytes(msg.Publisher)
	m.Payload, m.PayloadBase64 = textOrBytes(msg.Payload)
	// A plain publisher may send any eight bytes as its time, and JSON's years have four digits.
	if sent := msg.Sent.UTC(); sent.Year() >= 0 && sent.Year() <= 9999 {
		m.Sent = sent
	}
	return m
}

func textOrBytes(b []byte) (*string, []byte) {
	if utf8.Valid(b) {
		return new(string(b)), nil
	}
	return nil, b
}
