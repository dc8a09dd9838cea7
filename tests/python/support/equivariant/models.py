"""The products of real models, as the attributes of `tensor_product` and as e3nn's modules."""

import torch


def irreps(a, b, out):
    return {"a_irreps": a, "b_irreps": b, "out_irreps": out}


MODELS = {
    "MACE-large": irreps("128x0e+128x1o+128x2e", "0e+1o+2e+3o", "0e+1o+2e+3o"),
    "MACE-medium": irreps("128x0e+128x1o", "0e+1o+2e+3o", "0e+1o+2e"),
    "NequIP": irreps("32x0e+32x0o+16x1e+16x1o+8x2e+8x2o+4x3e+4x3o", "0e+1o+2e+3o", "0e+0o+1e+1o+2e+2o+3e+3o"),
}
SMALL = irreps("8x0e+8x1o", "0e+1o", "0e+1o+1e")


def channelwise(o3, a_irreps, b_irreps, out_irreps):
    a, b, wanted = (o3.Irreps(each) for each in (a_irreps, b_irreps, out_irreps))
    paths = [(i, j, ir) for i in range(len(a)) for j in range(len(b)) for ir in a[i].ir * b[j].ir if ir in wanted]
    paths.sort(key=lambda path: path[2])
    instructions = [(i, j, at, "uvu", True) for at, (i, j, _) in enumerate(paths)]
    return o3.TensorProduct(a, b, [(a[i].mul, ir) for i, _, ir in paths], instructions, shared_weights=False)


def operands_for(product, rows, nodes=None):
    weight_rows = () if product.shared_weights else (rows,)
    return [
        torch.randn(rows if nodes is None else nodes, product.irreps_in1.dim),
        torch.randn(rows, product.irreps_in2.dim),
        torch.randn(*weight_rows, product.weight_numel),
    ]


def small_graph_inputs(device, senders, receivers, nodes):
    """For SMALL."""
    shapes = (nodes, 32), (len(senders), 4), (len(senders), 40)
    return [each.to(device) for each in (*map(torch.randn, shapes), senders, receivers)]
