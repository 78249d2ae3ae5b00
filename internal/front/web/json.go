package web

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
)

const maxBody = 1 << 20

// decode reads the request's body as one JSON value. An empty body counts as an empty object.
func decode(r *http.Request, into any) error {
	dec := json.NewDecoder(http.MaxBytesReader(nil, r.Body, maxBody))
	dec.DisallowUnknownFields()
	err := dec.Decode(into)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("%s cannot be that JSON %s", cmp.Or(mismatch.Field, "the body"), mismatch.Value)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return fmt.Errorf("cannot read the body as JSON: %w", err)
	}
	if _, err := dec.Token(); !errors.Is(err, io.EOF) {
		return errors.New("the body goes on after its JSON value")
	}
	return nil
}

// created is what a handler returns for a document that is sent with the status 201.
type created struct{ doc any }

func respond(w http.ResponseWriter, doc any, err error) {
	if err != nil {
		fail(w, statusOf(err), err)
		return
	}
	switch doc := doc.(type) {
	case replied:
	case nil:
		w.WriteHeader(http.StatusNoContent)
	case created:
		writeJSON(w, http.StatusCreated, doc.doc)
	default:
		writeJSON(w, http.StatusOK, doc)
	}
}

type errorReply struct {
	Error string `json:"error"`
	// Published and PublishedLater are the counts of a [batchError].
	Published      *int64 `json:"published,omitempty"`
	PublishedLater int64  `json:"published_later,omitempty"`
}

func fail(w http.ResponseWriter, status int, err error) {
	reply := errorReply{Error: err.Error()}
	if batch, ok := errors.AsType[*batchError](err); ok {
		reply.Published, reply.PublishedLater = &batch.published, batch.later
	}
	writeJSON(w, status, reply)
}

// reworded is an error of the client in the API's terms.
type reworded struct {
	cause error
	text  string
}

func (e reworded) Error() string { return e.text }
func (e reworded) Unwrap() error { return e.cause }

// reword replaces phrases in the text of err, which may be nil. Each old one is followed by its new one.
func reword(err error, phrases ...string) error {
	if err == nil {
		return nil
	}
	return reworded{err, strings.NewReplacer(phrases...).Replace(err.Error())}
}

func writeJSON(w http.ResponseWriter, status int, doc any) {
	text, err := json.Marshal(doc)
	if err != nil {
		fail(w, http.StatusInternalServerError, err)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(text)+1))
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_, _ = w.Write(append(text, '\n')) // This fails only if the caller has left.
}

func statusOf(err error) int {
	reason := bsonproto.ReasonOf(err)
	switch {
	case errors.Is(err, client.ErrInDoubt): // Whatever its cause, the caller must know that.
		return http.StatusGatewayTimeout
	case errors.Is(err, client.ErrRefused):
		return http.StatusForbidden
	case errors.Is(err, client.ErrNoQueue), errors.Is(err, client.ErrNoGroup), errors.Is(err, client.ErrNoSubscriber), errors.Is(err, client.ErrNoMessage):
		return http.StatusNotFound
	case errors.Is(err, client.ErrTooLarge):
		return http.StatusRequestEntityTooLarge
	case errors.Is(err, client.ErrNoRoom):
		return http.StatusInsufficientStorage
	case errors.Is(err, client.ErrJobDead):
		return http.StatusBadGateway
	case errors.Is(err, client.ErrNotInFlight), errors.Is(err, client.ErrQueueExists), errors.Is(err, client.ErrQueueStopped),
		errors.Is(err, client.ErrDisplaced), reason == client.ReasonConflict:
		return http.StatusConflict
	case errors.Is(err, client.ErrOutcomeUnknown), reason == client.ReasonPending:
		return http.StatusGatewayTimeout
	case errors.Is(err, client.ErrNoGCM), errors.Is(err, client.ErrClosed), errors.Is(err, context.DeadlineExceeded),
		errors.Is(err, context.Canceled), errors.Is(err, client.ErrDeliveryTimeout), errors.Is(err, client.ErrNoWorker),
		reason == client.ReasonBusy, reason == client.ReasonUnavailable:
		return http.StatusServiceUnavailable
	default:
		return http.StatusBadRequest
	}
}
