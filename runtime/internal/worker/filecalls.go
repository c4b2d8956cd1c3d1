package worker

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice-dev/sluice/egress/audit"
	"github.com/sluice-dev/sluice/internal/filecopy"
	"github.com/sluice-dev/sluice/runtime/internal/guest"
	"github.com/sluice-dev/sluice/runtime/worker/workerv1"
)

// onFiles has work carry a call out, and records its beginning and any failure in the audit log. The end of work's context says
// that it should stop.
func (w *Worker) onFiles(ctx context.Context, file *workerv1.FilePath, protocol audit.Protocol, action string, work func(context.Context, *guest.Files) error) error {
	if file.GetPath() == "" {
		return invalid(errors.New("the call needs a path"))
	}
	target, leave, err := w.running(file.GetId(), file.GetRescue())
	if err != nil {
		return err
	}
	defer leave()
	record := audit.Record{
		Protocol: protocol, Requester: file.GetRequester(), Container: file.GetContainer(), User: file.GetUser(), Command: action, Path: file.GetPath(),
	}
	err = target.WithFiles(ctx, file.GetContainer(), file.GetUser(), func(ctx context.Context, files *guest.Files) error {
		w.records.addAccess(file.GetId(), record, nil)
		return work(ctx, files)
	})
	if err != nil && ctx.Err() == nil {
		w.records.addAccess(file.GetId(), record, err)
	}
	return guestError(err)
}

func validText(name string) string { return strings.ToValidUTF8(name, "\uFFFD") }

var fileTypes = map[fs.FileMode]workerv1.FileInfo_Type{
	0: workerv1.FileInfo_FILE, fs.ModeDir: workerv1.FileInfo_DIRECTORY, fs.ModeSymlink: workerv1.FileInfo_SYMLINK, fs.ModeIrregular: workerv1.FileInfo_OTHER,
}

// describeFile describes the file at a path under a name.
func describeFile(files *guest.Files, file, name string, info *guest.Info) (*workerv1.FileInfo, error) {
	described := &workerv1.FileInfo{
		Name: validText(name), Type: fileTypes[info.Mode().Type()], Size: info.Size(), Mode: info.Permissions(),
		Uid: info.Owner().UID, Gid: info.Owner().GID, Modified: timestamppb.New(info.ModTime()),
	}
	if described.Type != workerv1.FileInfo_SYMLINK {
		return described, nil
	}
	target, err := files.Readlink(file)
	described.LinkTarget = validText(target)
	return described, err
}

// changeAndStat describes what is at name once change has succeeded.
func (w *Worker) changeAndStat(ctx context.Context, file *workerv1.FilePath, action, name string, change func(*guest.Files) error) (described *workerv1.FileInfo, err error) {
	err = w.onFiles(ctx, file, audit.File, action, func(_ context.Context, files *guest.Files) error {
		if err := change(files); err != nil {
			return err
		}
		info, err := files.Lstat(name)
		if err == nil {
			described, err = describeFile(files, name, info.Name(), info)
		}
		return err
	})
	return described, err
}

// StatFile implements workerv1.WorkerServer.
func (w *Worker) StatFile(ctx context.Context, req *workerv1.StatFileRequest) (*workerv1.FileInfo, error) {
	return w.changeAndStat(ctx, req.GetFile(), "stat", req.GetFile().GetPath(), func(*guest.Files) error { return nil })
}

// MakeDirectory implements workerv1.WorkerServer.
func (w *Worker) MakeDirectory(ctx context.Context, req *workerv1.MakeDirectoryRequest) (*workerv1.FileInfo, error) {
	name := path.Clean(req.GetFile().GetPath())
	return w.changeAndStat(ctx, req.GetFile(), "mkdir", name, func(files *guest.Files) error {
		if err := filecopy.MakeDirs(files, path.Dir(name)); err != nil {
			return err
		}
		return files.Mkdir(name, 0o755)
	})
}

// MoveFile implements workerv1.WorkerServer.
func (w *Worker) MoveFile(ctx context.Context, req *workerv1.MoveFileRequest) (*workerv1.FileInfo, error) {
	return w.changeAndStat(ctx, req.GetFile(), "move to "+req.GetNewPath(), req.GetNewPath(), func(files *guest.Files) error {
		return files.Move(req.GetFile().GetPath(), req.GetNewPath())
	})
}

// RemoveFile implements workerv1.WorkerServer.
func (w *Worker) RemoveFile(ctx context.Context, req *workerv1.RemoveFileRequest) (*workerv1.RemoveFileResponse, error) {
	return &workerv1.RemoveFileResponse{}, w.onFiles(ctx, req.GetFile(), audit.File, "remove", func(_ context.Context, files *guest.Files) error {
		return files.Remove(req.GetFile().GetPath(), req.GetRecursive())
	})
}

// ListFiles implements workerv1.WorkerServer.
func (w *Worker) ListFiles(req *workerv1.ListFilesRequest, stream grpc.ServerStreamingServer[workerv1.FileInfo]) error {
	return w.onFiles(stream.Context(), req.GetFile(), audit.File, "list", func(_ context.Context, files *guest.Files) error {
		if err := stream.SendHeader(nil); err != nil {
			return err
		}
		return listFiles(files, req.GetFile().GetPath(), "", min(req.GetDepth(), filecopy.MaxDepth), stream.Send)
	})
}

func listFiles(files *guest.Files, dir, below string, depth uint32, send func(*workerv1.FileInfo) error) error {
	for entry, err := range files.ReadDir(dir) {
		if err != nil {
			return err
		}
		if filecopy.IsPartial(entry.Name()) {
			continue
		}
		file, name := strings.TrimSuffix(dir, "/")+"/"+entry.Name(), path.Join(below, entry.Name())
		described, err := describeFile(files, file, name, entry.(*guest.Info))
		if err == nil {
			err = send(described)
		}
		if err == nil && entry.IsDir() && depth > 0 {
			err = listFiles(files, file, name, depth-1, send)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

var changeKinds = map[guest.ChangeKind]workerv1.FileChange_Kind{
	guest.Created: workerv1.FileChange_CREATED, guest.Written: workerv1.FileChange_WRITTEN, guest.Removed: workerv1.FileChange_REMOVED,
	guest.Renamed: workerv1.FileChange_RENAMED, guest.AttributesChanged: workerv1.FileChange_ATTRIBUTES_CHANGED,
}

// WatchFiles implements workerv1.WorkerServer.
func (w *Worker) WatchFiles(req *workerv1.WatchFilesRequest, stream grpc.ServerStreamingServer[workerv1.FileChange]) error {
	return w.onFiles(stream.Context(), req.GetFile(), audit.File, "watch", func(_ context.Context, files *guest.Files) error {
		watcher, err := files.Watch(req.GetFile().GetPath(), req.GetRecursive())
		if err == nil {
			err = stream.SendHeader(nil)
		}
		if err != nil {
			return err
		}
		return watcher.Run(func(c guest.Change) error {
			return stream.Send(&workerv1.FileChange{Kind: changeKinds[c.Kind], Path: validText(c.Path)})
		})
	})
}
