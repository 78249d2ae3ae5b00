package gcm

import (
	"context"
	"errors"
	"fmt"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/storage/datadir"
)

// restoreShift turns the clock's seconds into more revisions than a GCM can commit in that time.
const restoreShift = 20

func (g *GCM) backUp(ctx context.Context, _ bsonproto.Header) (any, error) {
	if err := g.barrier(ctx); err != nil { // Without a majority, this member's State is the best backup that is left.
		g.config.Log.Warn("making a backup that may lack the latest changes", "cause", err)
	}
	s := g.current()
	return bsonproto.BackupReply{Reply: bsonproto.Success(), Backup: datadir.Checked(level.Of(s.Level), bsonproto.Marshal(s))}, nil
}

// readBackup returns the State to found a cluster with. Its revision is past any that the lost GCMs can have
// reached, so that hosts and clients take it for the newer one.
func (g *GCM) readBackup() (*cluster.State, error) {
	path, s := g.config.Restore, new(cluster.State)
	content, err := datadir.ReadChecked(g.config.Dir.FS(), path)
	if damage, ok := errors.AsType[*datadir.DamageError](err); ok {
		return nil, fmt.Errorf("--restore %s: %s; give a whole file from 'roqctl gcm backup'", path, damage.Why)
	}
	if err != nil {
		return nil, fmt.Errorf("--restore: %w", err)
	}
	if err := level.Decode(content, s); err != nil || s.Cluster == "" {
		return nil, fmt.Errorf("--restore %s: it holds no cluster; give a file from 'roqctl gcm backup'", path)
	}
	if joined := g.config.Dir.Cluster(); joined != "" && joined != s.Cluster {
		return nil, fmt.Errorf("--restore %s is a backup of cluster %s, and the data directory belongs to cluster %s: use another backup or --data-dir",
			path, s.Cluster, joined)
	}
	if reached := g.config.Dir.Level(); reached > level.Of(s.Level) {
		s.Level = reached // The queues' logs are newer than the backup.
	}
	state.Restore(s, g.config.Clock.Now().Unix()<<restoreShift)
	return s, nil
}
