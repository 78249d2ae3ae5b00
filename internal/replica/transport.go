package replica

import "log/slog"

// Transport carries the messages of all groups in one process.
type Transport struct{}

// NewTransport returns a Transport for the host named self.
func NewTransport(self string, send func(host string, body []byte) bool, log *slog.Logger) *Transport {
	return &Transport{}
}

// Receive takes a body that another Transport has sent.
func (t *Transport) Receive(body []byte) error { return nil }

// Close stops the Transport.
func (t *Transport) Close() {}
