package web

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/notation"
	"github.com/roq-go/roq/internal/memory"
)

// This file writes messages as JSON.

const (
	// shownBytes is how much a preview has of a key, a publisher and a payload.
	shownBytes = notation.PreviewBytes
	// pieceBytes is how much of a payload is encoded at a time. As a whole, its JSON could be six times its size.
	pieceBytes = 32 << 10
)

// messageJSON is a message as roqctl prints it. Size and KeySize are those of the whole payload and key.
type messageJSON struct {
	notation.Message
	Size    int `json:"size"`
	KeySize int `json:"key_size"`
}

// previewOf returns the beginning of m, in memory of its own.
func previewOf(m client.Message) messageJSON {
	shown := m
	shown.Key, shown.Publisher, shown.Payload = shownPart(m.Key), shownPart(m.Publisher), shownPart(m.Payload)
	return messageJSON{notation.NewMessage(shown), len(m.Payload), len(m.Key)}
}

// shownPart copies the beginning of b, so that the rest can be freed. It cuts text between two characters.
func shownPart(b []byte) []byte {
	if len(b) > shownBytes && utf8.Valid(b) {
		return bytes.Clone(b[:characterStart(b, shownBytes)])
	}
	return bytes.Clone(b[:min(len(b), shownBytes)])
}

// characterStart returns the last place up to at where text can be cut.
func characterStart(text []byte, at int) int {
	if at >= len(text) {
		return len(text)
	}
	for !utf8.RuneStart(text[at]) {
		at--
	}
	return at
}

// gapJSON is a [client.Gap].
type gapJSON struct {
	Exchange int   `json:"exchange,omitempty"`
	Dropped  int64 `json:"dropped,omitempty"`
	Unknown  bool  `json:"unknown,omitempty"`
	Rewound  int64 `json:"rewound,omitempty"`
}

// replied is what a handler returns when it has written the reply itself.
type replied struct{}

// transferTime is how long a peer may take to send or receive so many bytes.
func transferTime(size int) time.Duration {
	const slowestBytesPerSecond = 512 << 10
	return 10*time.Second + time.Duration(size/slowestBytesPerSecond)*time.Second
}

// replyWriter writes a reply that is too large or too long to be held in memory. After its first error it
// writes nothing more.
type replyWriter struct {
	out      *bufio.Writer
	response *http.ResponseController
	peer     *stallGuard
	err      error
}

func (c apiRequest) beginReply(contentType string) *replyWriter {
	c.writer.Header().Set("Content-Type", contentType)
	c.writer.Header().Set("Cache-Control", "no-store")
	peer := &stallGuard{out: c.writer, response: c.response, budget: memory.BudgetOf(c.ctx), onEvict: func() { c.onEvict(c.request.RemoteAddr) }}
	w := &replyWriter{out: bufio.NewWriter(peer), response: c.response, peer: peer}
	w.allow(0)
	return w
}

// beginDownload begins a reply that a browser only saves, whatever it holds.
func (c apiRequest) beginDownload(filename string) *replyWriter {
	header := c.writer.Header()
	header.Set("Content-Disposition", fmt.Sprintf("attachment; filename=%q", filename))
	header.Set("Content-Security-Policy", "sandbox; default-src 'none'; frame-ancestors 'none'")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	return c.beginReply("application/octet-stream")
}

// sendDownload replies with bytes that a user has given, in a form that a browser only saves.
func sendDownload(c apiRequest, filename string, content []byte) {
	c.writer.Header().Set("Content-Length", strconv.Itoa(len(content)))
	w := c.beginDownload(filename)
	w.allow(len(content))
	_, _ = w.Write(content) // A reader that has left needs no answer.
	w.flush()
}

// allow gives the reader the time to take so many bytes. One that is slower is cut off, which frees what it holds.
func (w *replyWriter) allow(size int) {
	w.peer.holdsLarge = size > memory.Large
	if w.err == nil {
		w.err = w.response.SetWriteDeadline(time.Now().Add(transferTime(size)))
	}
}

// Write never fails, and keeps the error for later.
func (w *replyWriter) Write(b []byte) (int, error) {
	if w.err == nil {
		_, w.err = w.out.Write(b)
	}
	return len(b), nil
}

func (w *replyWriter) printf(format string, args ...any) {
	_, _ = fmt.Fprintf(w, format, args...) // Write keeps the error.
}

// marshal returns the JSON of doc, on one line.
func (w *replyWriter) marshal(doc any) []byte {
	text, err := json.Marshal(doc)
	if err != nil {
		w.err = err
		return []byte("{}")
	}
	return text
}

// headOf returns m without its payload.
func headOf(m client.Message) messageJSON {
	size := len(m.Payload)
	m.Payload = nil
	head := messageJSON{notation.NewMessage(m), size, len(m.Key)}
	head.Payload = nil
	return head
}

// message writes the whole of m, on one line.
func (w *replyWriter) message(m client.Message) { w.withPayload(headOf(m), m.Payload) }

// withPayload writes the JSON object of head with a payload added.
func (w *replyWriter) withPayload(head any, payload []byte) {
	w.allow(len(payload))
	w.printf("%s", bytes.TrimSuffix(w.marshal(head), []byte("}")))
	if !utf8.Valid(payload) {
		w.printf(`,"payload_base64":"`)
		encoder := base64.NewEncoder(base64.StdEncoding, w)
		_, _ = encoder.Write(payload) // Write keeps the error.
		_ = encoder.Close()           // Write keeps the error.
		w.printf(`"}`)
		return
	}
	w.printf(`,"payload":"`)
	for len(payload) > 0 && w.err == nil {
		end := characterStart(payload, pieceBytes)
		quoted := w.marshal(string(payload[:end]))
		w.printf("%s", quoted[1:len(quoted)-1])
		payload = payload[end:]
	}
	w.printf(`"}`)
}

// flush sends what is written.
func (w *replyWriter) flush() {
	if w.err == nil {
		w.err = w.out.Flush()
	}
	if w.err == nil {
		w.err = w.response.Flush()
	}
}
