package web

import (
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
)

// This file has the routes that export and import a durable queue.

// maxTransfers bounds the exports and imports that run at once.
const maxTransfers = 2

// download begins its reply at the first write, so that an earlier failure still gets its status.
type download struct {
	request apiRequest
	reply   *replyWriter
}

func (d *download) Write(b []byte) (int, error) {
	if d.reply == nil {
		d.reply = d.request.beginDownload(d.request.name + ".roq")
	}
	d.reply.allow(len(b))
	n, _ := d.reply.Write(b) // It keeps its error.
	return n, d.reply.err
}

func (s *Server) exportQueue(c apiRequest) (any, error) {
	if err := awaitTurn(c.ctx, s.transfers, "other exports and imports"); err != nil {
		return nil, err
	}
	defer s.transfers.Release(1)
	file := &download{request: c}
	_, err := c.ExportQueue(c.ctx, c.name, file, nil)
	if file.reply == nil {
		return nil, err
	}
	if err != nil {
		s.log.Warn("an export over HTTP has failed", "queue", c.name, "cause", err)
		panic(http.ErrAbortHandler) // This cuts the connection, so that the caller does not take the file for whole.
	}
	file.reply.flush()
	return replied{}, nil
}

// upload reads a request's body for as long as it keeps coming.
type upload struct {
	request apiRequest
	// ended keeps a deadline from being set after the body, where it would cancel the request.
	ended bool
}

func (u *upload) Read(b []byte) (int, error) {
	if u.ended {
		return 0, io.EOF
	}
	if err := u.request.response.SetReadDeadline(time.Now().Add(transferTime(0))); err != nil {
		return 0, err
	}
	n, err := u.request.request.Body.Read(b)
	u.ended = err == io.EOF
	return n, err
}

func (s *Server) importQueue(c apiRequest) (any, error) {
	if _, err := c.query(); err != nil {
		return nil, err
	}
	yes, err := c.flag("yes")
	if err != nil {
		return nil, err
	}
	if err := awaitTurn(c.ctx, s.transfers, "other exports and imports"); err != nil {
		return nil, err
	}
	defer s.transfers.Release(1)
	config := client.ImportConfig{Queue: c.name, OnOverLimits: func(warning string) error {
		if yes {
			return nil
		}
		return bsonproto.Failf(client.ReasonConflict, "add ?yes=true to import it all the same: %s", warning)
	}}
	result, err := c.ImportQueue(c.ctx, config, &upload{request: c})
	if err := c.response.SetWriteDeadline(time.Now().Add(transferTime(0))); err != nil {
		return nil, fmt.Errorf("cannot reply: %w", err)
	}
	return result, err
}
