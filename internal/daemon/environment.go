package daemon

import (
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/storage/vfs"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// Environment is what a node uses of its machine. A simulation replaces each part.
type Environment struct {
	Network zmtp.Network
	FS      vfs.FS
	Clock   clock.Wall
	// Load, if set, takes the place of measuring how busy the machine is.
	Load func() cluster.Load
}

// System returns the real machine.
func System() Environment { return Environment{Network: zmtp.TCP{}, FS: vfs.OS()} }
