package wire

// The frames between the target of a move, which has connected, and its source. The target asks for one round of
// the copy after another, and for a last one with [Cut]. The source answers each with pieces, and ends it with a
// [Fence] on its log. That counts only after the Cut. While it has nothing to send, it sends a [Mark].
const (
	Copy  Kind = 'c'
	Cut   Kind = 'x'
	Piece Kind = 'p'
)

// PieceFrame is a part of one of an Exchange's tables, in that table's own encoding. It has at most [MaxBatch] bytes,
// unless it holds only one message.
type PieceFrame struct {
	Table int64
	Data  []byte
}

// Frame encodes p.
func (p PieceFrame) Frame() Frame { return Frame{Kind: Piece, numbers: numbers{p.Table}, Body: p.Data} }

// Piece decodes a frame of the kind [Piece].
func (f Frame) Piece() PieceFrame { return PieceFrame{Table: f.numbers[0], Data: f.Body} }
