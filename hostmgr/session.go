package hostmgr

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/backoff"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/transport/zmtp"
	"github.com/roq-go/roq/internal/version"
)

// gcmTimeout ends a session in which the GCM has sent nothing, not even a pulse.
const gcmTimeout = 3 * cluster.PulseInterval

// While thousands of parts start or move, each heartbeat repeats them all. After a long one, the next waits for several
// times as long as a GCM takes to decode it.
const (
	longHeartbeat = 8 << 10
	pausePerByte  = 250 * time.Nanosecond
)

var (
	errRemoved      = errors.New("this host was removed from the cluster")
	errDuplicateGCM = errors.New("another address leads to the same GCM")
)

// keepSessions holds a session with each GCM that the settings or the State name, so that each knows
// this host is alive, and none needs to be found when the leader changes.
func (h *Host) keepSessions(ctx context.Context) error {
	all, ctx := errgroup.WithContext(ctx)
	sessions := map[string]context.CancelFunc{}
	for ctx.Err() == nil {
		h.mu.Lock()
		wanted, changed := slices.Concat(h.config.GCMs, h.state.Lookups()), h.changed.Next()
		h.mu.Unlock()
		for _, gcm := range wanted {
			if sessions[gcm] == nil {
				session, end := context.WithCancel(ctx)
				sessions[gcm] = end
				all.Go(func() error { return h.keepSession(session, gcm) })
			}
		}
		for gcm, end := range sessions {
			if !slices.Contains(wanted, gcm) {
				end()
				delete(sessions, gcm)
			}
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return all.Wait()
}

// keepSession stays registered with one GCM until ctx ends. It returns an error only when trying again cannot help.
func (h *Host) keepSession(ctx context.Context, gcm string) error {
	retry, warned := backoff.Reconnect(), false
	var sent sentVersions
	for {
		registered, err := h.runSession(ctx, gcm, &sent)
		if registered {
			retry.Reset()
			warned = false
		}
		if errors.Is(err, errRemoved) {
			h.config.Logger.Warn("this host was removed from the cluster; restart roqd to have it join again")
			return nil
		}
		if failure, ok := errors.AsType[*bsonproto.Failure](err); ok && (failure.Reason == bsonproto.ReasonInvalid || failure.Reason == bsonproto.ReasonExists) {
			// Another cluster's GCM at an old address is no reason to stop the queues that run here.
			if (len(h.config.GCMs) == 1 || failure.Reason == bsonproto.ReasonExists) && h.currentState().Revision == 0 {
				return fmt.Errorf("the GCM at %s refuses this host: %w", gcm, err)
			}
			h.config.Logger.Error("a GCM refuses this host", "gcm", gcm, "cause", err)
		}
		if ctx.Err() == nil && !warned && !errors.Is(err, errDuplicateGCM) {
			h.config.Logger.Warn("no session with the GCM; running queues carry on, and the host keeps trying", "gcm", gcm, "cause", err)
		}
		warned = true
		if !retry.Wait(ctx) {
			return nil
		}
	}
}

// runSession registers with a GCM, and then receives updates and sends heartbeats until either fails.
func (h *Host) runSession(ctx context.Context, gcm string, sent *sentVersions) (registered bool, _ error) {
	opening, cancel := context.WithTimeout(ctx, 2*zmtp.HandshakeTimeout)
	defer cancel()
	c, err := h.config.Server.Dialer().Dial(opening, gcm, zmtp.Dealer)
	if err != nil {
		return false, err
	}
	defer c.Close()
	var described bsonproto.DescribeReply
	if err := ask(opening, c, bsonproto.Header{Cmd: bsonproto.CmdDescribe}, &described); err != nil {
		return false, err
	}
	// A second session with one GCM would replace the first, and so on for ever.
	run := cmp.Or(described.Run, gcm)
	if _, twice := h.connectedGCMs.LoadOrStore(run, nil); twice {
		return false, errDuplicateGCM
	}
	defer h.connectedGCMs.Delete(run)
	var reply bsonproto.Reply
	err = ask(opening, c, cluster.Register{
		Cmd: cluster.CmdRegister, Cluster: h.config.Dir.Cluster(), ID: h.id, Name: h.name, Boot: h.boot, Version: version.String(),
		Level: level.Current, LookupPort: h.config.LookupPort, Capacity: h.capacity(), GCMs: h.currentState().Lookups(),
	}, &reply)
	if err := cmp.Or(err, reply.Err()); err != nil {
		return false, err
	}

	h.config.Logger.Info("registered with the GCM", "gcm", gcm, "name", h.name)
	sent.stats = 0
	h.addSession(run, address.Join(address.Machine(gcm), described.AdminPort))
	defer h.removeSession(run)
	both, ctx := errgroup.WithContext(ctx)
	both.Go(func() error { return c.RunOrClose(ctx, func() error { return h.receiveUpdates(gcm, c) }) })
	both.Go(func() error { return h.sendHeartbeats(ctx, c, sent) })
	return true, both.Wait()
}

func ask(ctx context.Context, c *zmtp.Conn, request, reply any) error {
	return c.RunOrClose(ctx, func() error { return errors.Join(wire.Send(c, request), wire.Receive(c, wire.MaxDocument, reply)) })
}

// capacity returns how many bytes the disk has for messages. It returns 0 for a disk that cannot be measured,
// which makes the host unready too.
func (h *Host) capacity() int64 {
	size, _, err := h.config.Dir.FS().Usage(h.config.Dir.Path())
	if err != nil {
		return 0
	}
	if size <= h.config.DiskReserve {
		return size // The disk takes no message until the reserve is lowered.
	}
	return size - h.config.DiskReserve
}

func (h *Host) receiveUpdates(gcm string, c *zmtp.Conn) error {
	gate, updates := h.config.Server.Gate(), updateReader{conn: c}
	defer gate.SetCurrent(gcm, false)
	for state := new(cluster.State); ; {
		update, err := updates.next()
		if err != nil {
			return err
		}
		if update.Pulse {
			gate.SetCurrent(gcm, !update.Unsure)
			if !update.Unsure {
				h.heardMajority.Store(true)
			}
			continue
		}
		wasMember := state.Hosts[h.id] != nil
		// The sessions build on the same State where they can, since two that share no queues are slow to compare.
		if current := h.currentState(); current.Revision == state.Revision && current.Cluster == state.Cluster {
			state = current
		}
		h.repeatDroppedStats(state, update)
		state = update.Apply(state)
		if err := h.config.Dir.JoinCluster(state.Cluster); err != nil {
			return err
		}
		if err := h.config.Dir.RaiseLevel(state.Level); err != nil {
			return err
		}
		gate.SetUsers(state.Revision, state.Users) // This must precede the heartbeat that reports the State as applied.
		gate.SetCurrent(gcm, !update.Unsure)
		h.acceptState(state)
		if wasMember && state.Hosts[h.id] == nil {
			return errRemoved
		}
	}
}

// repeatDroppedStats has the statistics of each Monitor sent again whose run a GCM has only now learned of. Another GCM
// may have told this host first, and a GCM drops the statistics of a run that it does not know.
func (h *Host) repeatDroppedStats(known *cluster.State, update cluster.Update) {
	for q := range update.Next.Queues.All() {
		if old := known.Queues.Get(q.Name); old != nil && old.ID == q.ID && old.Monitor.Epoch == q.Monitor.Epoch {
			continue
		}
		if monitor := h.find(componentKey{queue: q.ID}); monitor != nil {
			h.status.repeatStats(monitor)
		}
	}
}

// updateReader reads what a GCM sends in a session.
type updateReader struct {
	conn *zmtp.Conn
	// pulse is the last pulse, and pulseFrame its bytes. An idle GCM repeats it, and it is not decoded again.
	pulse      cluster.Update
	pulseFrame []byte
}

// next waits for as long as bytes keep arriving, since a whole State may take long on a slow link.
func (r *updateReader) next() (update cluster.Update, _ error) {
	for buffered := 0; ; buffered = len(r.conn.Buffered()) {
		r.conn.SetReadDeadline(time.Now().Add(gcmTimeout))
		frame, err := wire.ReceiveOne(r.conn, cluster.MaxDocument)
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded) && len(r.conn.Buffered()) != buffered:
			continue
		case err != nil:
			return update, err
		case r.pulse.Pulse && bytes.Equal(frame, r.pulseFrame):
			return r.pulse, nil
		}
		err = level.Decode(frame, &update)
		if update.Pulse {
			r.pulse, r.pulseFrame = update, bytes.Clone(frame)
		}
		return update, err
	}
}

func (h *Host) sendHeartbeats(ctx context.Context, c *zmtp.Conn, sent *sentVersions) error {
	ticker := time.NewTicker(cluster.HeartbeatInterval)
	defer ticker.Stop()
	var last cluster.Heartbeat
	var frame []byte
	for {
		beat, changed := h.status.heartbeat(sent)
		beat.Load = *h.load.Load()
		beat.Load.DiskFull = h.disk.fault() != nil
		if frame == nil || !reflect.DeepEqual(beat, last) { // Comparing costs an idle host less than encoding.
			last, frame = beat, bsonproto.Marshal(beat)
		}
		if err := c.Send(frame); err != nil {
			return err
		}
		if len(frame) > longHeartbeat {
			pause := min(time.Duration(len(frame))*pausePerByte, cluster.HeartbeatInterval)
			if err := clock.Sleep(ctx, pause); err != nil {
				return err
			}
		}
		if len(beat.Stats) == maxStats { // More may be left over.
			continue
		}
		select {
		case <-ticker.C:
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
