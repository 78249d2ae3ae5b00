package wire

import "github.com/roq-go/roq/internal/transport/zmtp"

// Dialer opens connections to RoQ's own ports.
type Dialer = zmtp.Dialer
