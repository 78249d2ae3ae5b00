package hostmgr

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange"
	"github.com/roq-go/roq/internal/protocol/export"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/server/hostport"
	"github.com/roq-go/roq/internal/storage/replica"
	"github.com/roq-go/roq/internal/transport/zmtp"
	"github.com/roq-go/roq/internal/units"
)

// uploadTimeout ends an upload whose client has sent neither a block nor a ping.
const uploadTimeout = 2 * time.Minute

// serveImport serves an importer's upload, or a GCM's claim to one.
func (h *Host) serveImport(ctx context.Context, c *zmtp.Conn, hello wire.Hello) error {
	if hello.Upload == nil || !export.IsID(hello.Queue) || hello.Epoch < 1 || bsonproto.CheckQueueName(hello.Upload.Queue) != nil {
		return wire.Refuse(c, bsonproto.ReasonInvalid, "an import needs a queue's name, an ID and an epoch")
	}
	if err := hostport.Authorize(c, hello, hello.Upload.Queue); err != nil {
		return err
	}
	path := h.staging.path(hello.Queue, hello.Epoch)
	if hello.Service == wire.Import {
		if h.currentState().QueueWithID(hello.Queue) != nil {
			return wire.Refuse(c, bsonproto.ReasonInvalid, "an import needs a new ID for its queue")
		}
		return c.RunOrClose(ctx, func() error { return h.serveUpload(c, path, *hello.Upload) })
	}
	manifest, err := h.staging.claim(path, hello.Upload.Queue)
	if err != nil {
		return wire.Refuse(c, bsonproto.ReasonConflict, "%v", err)
	}
	defer c.Linger()
	return wire.Accept(c, wire.Welcome{Manifest: manifest})
}

// serveUpload stages one Exchange, and keeps it for as long as the connection lasts.
func (h *Host) serveUpload(c *zmtp.Conn, path string, request export.Upload) (err error) {
	if h.config.Dir.Level() == level.First {
		return wire.Refuse(c, bsonproto.ReasonUnavailable, "an import needs level 2, which the host has not reached: see 'roqctl cluster status'")
	}
	if err := request.Cut.Check(); err != nil {
		return wire.Refuse(c, bsonproto.ReasonInvalid, "%v", err)
	}
	u := &upload{queue: request.Queue, awaited: request.Cut.Bytes}
	dir, err := h.staging.begin(path, u)
	if err != nil {
		return wire.Refuse(c, bsonproto.ReasonConflict, "%v", err)
	}
	defer func() { err = errors.Join(err, h.staging.end(path)) }()
	maxPayload := h.config.Server.Limits().Message
	log, err := exchange.NewImport(dir, h.storageOptions(), request, maxPayload)
	if err != nil {
		return wire.Refuse(c, bsonproto.ReasonUnavailable, "%v", err)
	}
	defer func() { err = errors.Join(err, log.Close()) }()
	if err := wire.Accept(c, wire.Welcome{MaxPayload: maxPayload}); err != nil {
		return err
	}
	// After a failure the blocks are read and dropped, since a reset could destroy the reply that says why.
	for failed := false; ; {
		c.SetReadDeadline(time.Now().Add(uploadTimeout))
		b, err := wire.ReadBlock(c, wire.BlockLimit(maxPayload))
		if err != nil {
			return err
		}
		if failed || b.Kind == wire.BlockPing {
			continue
		}
		if c.IsFull() {
			return zmtp.ErrBacklog
		}
		failure := h.stage(u, log, b)
		failed = failure != nil
		if err := wire.WriteReply(c, failure); err != nil {
			return err
		}
	}
}

// stage adds one block to an upload.
func (h *Host) stage(u *upload, log *exchange.Import, b export.Block) error {
	if b.Kind == export.KindManifest {
		if len(b.Body) > export.MaxManifest {
			return bsonproto.Failf(bsonproto.ReasonInvalid, "the manifest is over %s", units.FormatSize(export.MaxManifest))
		}
		h.staging.update(func() { u.manifest = bytes.Clone(b.Body) })
		return nil
	}
	if err := h.disk.fault(); err != nil {
		return err
	}
	finished, err := log.Add(b)
	h.staging.update(func() {
		u.awaited, u.finished = max(u.awaited-int64(len(b.Body)), 0), finished
		if finished {
			u.awaited = 0
		}
	})
	return err
}

// adoptImport turns the log that an import has staged into a's replica, unless that has been done.
func (h *Host) adoptImport(a assignment, config replica.Config) error {
	if done, err := replica.HasFounded(config); done || err != nil {
		return err
	}
	if err := h.disk.adoptDir(h.staging.path(a.queue.ID, a.placement.Epoch), config.Dir); err != nil {
		return err
	}
	return replica.AdoptStaged(config)
}

// sweepImports deletes what interrupted imports have left.
func (h *Host) sweepImports() {
	current := h.heardMajority.Swap(false)
	if err := h.staging.sweep(h.currentState(), current); err != nil {
		h.config.Logger.Error("cannot delete what an interrupted import has left", "cause", err)
	}
}
