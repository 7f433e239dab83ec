/* Nodes, and the way from a node to a handle on the server. */
#include "backend/smb/client.h"

#include <stdlib.h>

static uint64_t hash_of_id(uint64_t id)
{
    return hash_bytes(&id, sizeof(id));
}

struct smb_node *smb_node_of(struct smb *smb, const struct fs_handle *handle)
{
    struct tree_node *node = tree_node_of_handle(&smb->tree, handle);
    return node ? container_of(node, struct smb_node, tree) : NULL;
}

struct smb_node *smb_node_with_id(struct smb *smb, uint64_t id)
{
    uint64_t hash = hash_of_id(id);
    hash_for_each_match (link, &smb->tree.by_identity, hash) {
        struct smb_node *node = container_of(link, struct smb_node, tree.by_identity);
        if (node->id == id)
            return node;
    }
    return NULL;
}

struct smb_node *smb_node_enter(struct smb *smb, struct smb_node *dir, const char *name,
                                const struct smb_sight *seen)
{
    struct smb_node *node = smb_node_with_id(smb, seen->info.id);
    if (node && node->type != seen->type) {
        tree_mark_gone(&smb->tree, &node->tree);
        node = NULL;
    }
    if (!node) {
        node = must_calloc(1, sizeof(*node));
        node->id = seen->info.id;
        node->type = seen->type;
        tree_add(&smb->tree, &node->tree, hash_of_id(node->id), S_ISDIR(node->type));
    }
    node->target_size = seen->target_size;
    tree_hold(&node->tree);
    if (dir)
        tree_add_name(&smb->tree, &node->tree, &dir->tree, name);
    return node;
}

void smb_node_free(struct tree *tree, struct tree_node *node)
{
    free(container_of(node, struct smb_node, tree));
}

int smb_path_of(struct smb *smb, const struct smb_node *dir, const char *name, struct smb_path *out)
{
    const char *top = smb->link.target.address.path + 1;
    size_t middle = tree_route_to(&smb->tree, &dir->tree).size;
    size_t first = *top ? strlen(top) + 1 : 0, last = name ? strlen(name) + 1 : 0;
    if (!middle && &dir->tree != smb->tree.root)
        return -ESTALE;
    char plain[SMB_PATH_MAX + 1] = "";
    size_t size = first + middle + last;
    if (size > sizeof(plain))
        return -ENAMETOOLONG;

    /* Each part ends with a NUL, which becomes a slash if another follows. */
    memcpy(plain, top, first);
    tree_spell_path(&dir->tree, plain + first, middle);
    memcpy(plain + first + middle, name ?: "", last);
    if (first && size > first)
        plain[first - 1] = '/';
    if (middle && last)
        plain[first + middle - 1] = '/';
    return smb_path_encode(plain, out->text);
}

int smb_leave(struct smb_op *op, const smb2_file_id id, int result)
{
    int closing = smb_call_one(op, smb_step_close(id));
    return result ?: closing;
}

int smb_visit(struct smb_op *op, const char *path, uint32_t rights, smb2_file_id id,
              struct smb_info *out)
{
    smb2_file_id passing;
    uint8_t bytes[SMB_INFO_SIZE];
    struct smb_step steps[] = {smb_step_open(path, rights, id ?: passing),
                               smb_step_info(compound_file_id, bytes),
                               smb_step_close(compound_file_id)};
    int result = smb_call(op, steps, id ? 2 : 3);
    if (result && id && steps[0].size)
        return smb_leave(op, id, result);
    if (!result)
        smb_info_decode(bytes, out);
    return result;
}

static YIELDS int reach_by_latest_name(struct smb_op *op, struct smb_node *node, uint32_t rights,
                                       smb2_file_id id, struct smb_info *out)
{
    struct smb_path path;
    int result =
        smb_path_of(op->smb, node, NULL, &path) ?: smb_visit(op, path.text, rights, id, out);
    if (result)
        return result == -ENOENT || result == -ENOTDIR ? -ESTALE : result;
    bool is_dir = out->attributes & SMB_ATTRIBUTE_DIRECTORY;
    if (out->id == node->id && is_dir == node->tree.is_dir)
        return 0;
    return id ? smb_leave(op, id, -ESTALE) : -ESTALE;
}

int smb_reach(struct smb_op *op, struct smb_node *node, uint32_t rights, smb2_file_id id,
              struct smb_info *out)
{
    struct tree *tree = &op->smb->tree;
    for (;;) {
        uint64_t version = tree_route_to(tree, &node->tree).version;
        int result = reach_by_latest_name(op, node, rights, id, out);
        if (result != -ESTALE)
            return result;
        if (tree_route_to(tree, &node->tree).version != version)
            continue;
        /* The last name stays: whoever moved the object may move it back. */
        const struct tree_name *name = node->tree.names;
        if (!name || !name->next)
            return -ESTALE;
        tree_drop_name(tree, &node->tree, name->dir, name->text);
    }
}

int smb_reach_name(struct smb_op *op, struct smb_node *dir, const char *name, struct smb_path *out)
{
    struct smb_info info;
    if (!dir)
        return -ESTALE;
    if (!dir->tree.is_dir)
        return -ENOTDIR;
    return fs_check_name(name, strlen(name))
               ?: smb_reach(op, dir, 0, NULL, &info)
               ?: smb_path_of(op->smb, dir, name, out);
}
