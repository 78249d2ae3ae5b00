package web

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
)

const (
	maxPeeks     = 8
	peekMessages = 20
	peekBytes    = 1024
	peekTime     = time.Second
)

// peekedMessage is the JSON of the beginning of a message.
type peekedMessage struct {
	Key       string `json:"key"`
	Publisher string `json:"publisher"`
	Text      string `json:"text"`
	Size      int    `json:"size"`
	Binary    bool   `json:"binary"`
}

var errEnough = errors.New("enough messages")

// peek subscribes for a moment, as a lossy subscriber, which cannot slow the queue.
func (s *Server) peek(c apiRequest) (any, error) {
	query := c.request.URL.Query()
	sample, err := strconv.Atoi(cmp.Or(query.Get("sample"), "1"))
	if err != nil || sample < 1 {
		return nil, errors.New("sample is a whole number from 1")
	}
	if !s.peeks.TryAcquire(1) {
		return nil, bsonproto.Failf(client.ReasonBusy, "%d peeks are under way: try again in a second", maxPeeks)
	}
	defer s.peeks.Release(1)
	sub, err := c.SubscribeWith(c.ctx, client.SubscriberConfig{Queue: c.name, Prefixes: []string{query.Get("prefix")}, Sample: sample, Lossy: true})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(c.ctx, peekTime)
	defer cancel()
	messages := []peekedMessage{}
	err = sub.Handle(ctx, func(m client.Message, gap *client.Gap) error {
		if gap == nil {
			messages = append(messages, newPeekedMessage(m))
		}
		if len(messages) == peekMessages {
			return errEnough
		}
		return nil
	})
	if errors.Is(err, errEnough) {
		err = nil
	}
	return messages, errors.Join(err, sub.Close())
}

func newPeekedMessage(m client.Message) peekedMessage {
	head := func(b []byte) []byte { return b[:min(len(b), peekBytes)] }
	p := peekedMessage{Key: string(head(m.Key)), Publisher: string(head(m.Publisher)), Size: len(m.Payload), Binary: !utf8.Valid(m.Payload)}
	if p.Binary {
		p.Text = base64.StdEncoding.EncodeToString(head(m.Payload))
	} else {
		p.Text = strings.ToValidUTF8(string(head(m.Payload)), "") // The cut may fall inside a character.
	}
	return p
}
