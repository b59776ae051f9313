"""Tests each component of the papers against a known value or a reference implementation."""

import math

import numpy as np
import pytest
import timm
import torch
import torchvision
from timm.layers.cbam import CbamModule
from torch import nn
from torch.nn import functional
from torchvision.models.detection.anchor_utils import DefaultBoxGenerator
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.ssd import SSD
from torchvision.ops import box_convert, box_iou, distance_box_iou, nms, roi_align

from grid_perception.core import boxes
from grid_perception.training.data.crops import Crop
from grid_perception.training.data.ground_truth import GroundTruth
from grid_perception.training.loop import to_input_tensor
from grid_perception.training.networks.architecture import ModelArguments
from grid_perception.training.papers import backbones, faster_rcnn, priors, rcf, ssd, targets, yolo
from grid_perception.training.papers.recipes import PAPERS
from grid_perception.training.papers.ssd_features import MspfFeatureExtractor, PfModule
from grid_perception.training.papers.yolo_layers import BiFpnLayer, SpatialPyramidPooling, WeightedFusion


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def make_arguments(side=300, width=1 / 16, sizes_wh=((30, 30),), class_count=2):
    return ModelArguments(class_count, side, np.float32(sizes_wh), width)


def make_crop(*xyxy, ignored=(), side=64, is_class_labelled=(True, True)):
    xyxy = np.float32(xyxy).reshape(-1, 4)
    ignored = np.float32(ignored).reshape(-1, 4)
    pixels = np.zeros((side, side, 3), np.uint8)
    return Crop(pixels, xyxy, np.zeros(len(xyxy), np.intp), ignored, np.array(is_class_labelled))


def find_layers(network, layer_type):
    return [layer for layer in network.modules() if isinstance(layer, layer_type)]


def test_ssd300_priors_match_torchvision():
    architecture = PAPERS["ssd_cbam"].baseline.architecture
    feature_maps = [torch.zeros(1, 1, side, side) for side in (38, 19, 10, 5, 3, 1)]
    generator = DefaultBoxGenerator(
        [[2], [2, 3], [2, 3], [2, 3], [2], [2]], scales=architecture.scales, clip=False
    )
    (reference,) = generator(ImageList(torch.zeros(1, 3, 300, 300), [(300, 300)]), feature_maps)
    actual = architecture.build_model(make_arguments()).priors
    assert actual.shape == (8732, 4)
    # The two implementations order the priors of a cell differently.
    assert torch.cdist(reference.double(), actual.double()).amin(dim=1).max() < 0.01


def test_cbam_matches_paper_formula_and_insertion_points():
    method = PAPERS["ssd_cbam"].method.architecture.build_model(make_arguments(width=1 / 4))
    baseline = PAPERS["ssd_cbam"].baseline.architecture.build_model(make_arguments(width=1 / 4))
    blocks = find_layers(method.eval(), CbamModule)
    assert [block.channel.fc1.in_channels * 4 for block in blocks] == [256, 1024, 512, 256, 256]
    assert not find_layers(baseline, CbamModule)

    cbam, features = blocks[0], torch.randn(2, 64, 9, 9)
    fc1, fc2 = cbam.channel.fc1.weight[..., 0, 0], cbam.channel.fc2.weight[..., 0, 0]
    pooled = features.mean(dim=(2, 3)), features.amax(dim=(2, 3))
    channel_attention = sum((vector @ fc1.T).relu() @ fc2.T for vector in pooled).sigmoid()
    weighted = features * channel_attention[..., None, None]
    spatial_descriptor = torch.stack([weighted.mean(dim=1), weighted.amax(dim=1)], dim=1)
    kernel = cbam.spatial.conv.conv.weight
    assert kernel.shape == (1, 2, 7, 7)
    expected = weighted * functional.conv2d(spatial_descriptor, kernel, padding=3).sigmoid()
    torch.testing.assert_close(cbam(features), expected, atol=1e-4, rtol=0)


def test_multibox_loss_matches_torchvision():
    model = ssd.Ssd().build_model(make_arguments(side=64)).eval()
    crops = [make_crop((5, 5, 30, 40), (40, 30, 60, 50)), make_crop((10, 20, 55, 60))]
    pixels = 255 * torch.rand(2, 3, 64, 64)
    logits, offsets = model.run_head(pixels)
    reference = SSD(nn.Identity(), None, (64, 64), 3, head=nn.Identity())
    reference_targets = [
        {"boxes": torch.tensor(crop.xyxy), "labels": torch.tensor(crop.class_ids) + 1} for crop in crops
    ]
    matched_indices = [
        reference.proposal_matcher(box_iou(target["boxes"], model.priors)) for target in reference_targets
    ]
    outputs = {"cls_logits": logits, "bbox_regression": offsets}
    expected = sum(
        reference.compute_loss(reference_targets, outputs, [model.priors] * 2, matched_indices).values()
    )
    torch.testing.assert_close(model.compute_loss(pixels, GroundTruth.from_crops(crops)), expected)


def test_hard_negative_mining_selects_three_negatives_per_positive():
    probabilities = torch.tensor([0.5, 0.1, 0.9, 0.8, 0.2, 0.7, 0.99])
    logits = torch.stack([1 - probabilities, probabilities], dim=1).log()[None]
    classes = torch.tensor([[1, 0, 0, 0, 0, 0, targets.IGNORED]])
    loss = ssd.compute_mined_softmax_loss(logits, classes, torch.tensor([[[True]]]))
    assert loss.item() == pytest.approx(-math.log(0.5 * 0.1 * 0.2 * 0.3))


def test_focal_loss_matches_closed_form():
    logits = torch.tensor([[[0.9], [0.2], [0.99]]]).logit()
    loss = ssd.compute_focal_loss(logits, torch.tensor([[1, 0, targets.IGNORED]]), torch.tensor([[[True]]]))
    assert loss.item() == pytest.approx(
        -0.25 * 0.1**2 * math.log(0.9) - 0.75 * 0.2**2 * math.log(0.8), rel=1e-4
    )


def test_softmax_loss_adds_unlabelled_class_to_background():
    logits = torch.tensor([[[0.2, 0.1, 0.7]]]).log()
    losses = [
        targets.compute_softmax_losses(
            logits, torch.tensor([[0]]), torch.tensor([[[True, is_labelled]]])
        ).item()
        for is_labelled in (True, False)
    ]
    assert losses == pytest.approx([-math.log(0.2), -math.log(0.9)])


def test_priors_in_ignore_region_are_not_background():
    xyxy = torch.tensor([[2, 2, 8, 8], [0, 0, 36, 36], [40, 40, 60, 60.0]])
    (classes,), _ = targets.match_priors(
        xyxy, GroundTruth.from_crops([make_crop(ignored=[(0, 0, 30, 30)])]), None
    )
    assert classes.tolist() == [targets.IGNORED, targets.IGNORED, targets.BACKGROUND]


@pytest.mark.parametrize("ratios", [(1.0,), (0.25, 6.0), (0.2, 1.0, 5.0)])
def test_k_means_recovers_box_aspect_ratios(ratios):
    heights = np.random.default_rng(0).uniform(10, 50, 90)
    noise = np.random.default_rng(1).uniform(0.95, 1.05, 90) if len(ratios) > 1 else 1
    sizes_wh = np.column_stack([heights * np.resize(ratios, 90) * noise, heights])
    assert priors.cluster_aspect_ratios(sizes_wh) == pytest.approx(ratios, rel=0.02)

    sizes_by_level = PAPERS["lite_ssd"].method.architecture.compute_prior_sizes_by_level(
        make_arguments(sizes_wh=sizes_wh)
    )
    assert (sizes_by_level[0][:-1, 0] / sizes_by_level[0][:-1, 1]).tolist() == pytest.approx(ratios, rel=0.02)
    assert [sizes[0].prod().sqrt() / 300 for sizes in sizes_by_level] == pytest.approx(
        np.linspace(0.2, 0.9, 6)
    )


def test_mobilenet_v2_matches_timm_and_epnets_loads_its_weights():
    source, rgb = timm.create_model("mobilenetv2_100").eval(), torch.randn(1, 3, 64, 64)
    mobilenet = backbones.build_mobilenet_layers(make_arguments(width=1)).eval()
    epnets = backbones.build_mobilenet_layers(make_arguments(width=1), epnets=True).eval()
    for layers in (mobilenet, epnets):
        backbones.copy_weights(source, layers)
    expected = source.blocks(source.bn1(source.conv_stem(rgb)))
    torch.testing.assert_close(mobilenet(rgb.flip(1)), expected, atol=1e-3, rtol=0)
    kernel_3x3, kernel_5x5 = (layers[4].layers[1][0].weight for layers in (mobilenet, epnets))
    assert kernel_5x5.shape[2:] == (5, 5) and kernel_5x5.equal(functional.pad(kernel_3x3, [1] * 4))


def test_vgg16_matches_torchvision_and_fourth_channel_weights_are_zero():
    source = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["D"])[:-1]
    backbone = nn.Sequential(*backbones.build_vgg16_stages(make_arguments(width=1), fourth_channel=True))
    rgb = torch.randn(1, 3, 32, 32)
    assert not backbone[0][0].weight[:, 3].any()
    backbones.copy_weights(source, backbone)
    torch.testing.assert_close(
        backbone(torch.cat([rgb.flip(1), torch.randn(1, 1, 32, 32)], dim=1)), source(rgb)
    )


def test_epnets_has_expected_activations_and_linear_bottlenecks():
    stem, _, *blocks = backbones.build_mobilenet_layers(make_arguments(), epnets=True)
    assert isinstance(stem[2], nn.Hardswish) and len(blocks) == 16
    pairs = {(block.layers[1][0].kernel_size, type(block.layers[1][2])) for block in blocks}
    assert pairs == {((3, 3), nn.ReLU), ((5, 5), nn.Hardswish)}
    for expansion, _, projection in (block.layers for block in blocks):
        assert expansion[0].out_channels == 6 * expansion[0].in_channels and isinstance(
            projection[-1], nn.BatchNorm2d
        )


@pytest.mark.parametrize(
    ("side", "map_sizes"), [(300, (38, 19, 10)), (512, (64, 32, 16)), (640, (80, 40, 20))]
)
def test_mspf_dn_feature_map_shapes_match_paper(side, map_sizes):
    feature_maps = MspfFeatureExtractor(make_arguments(side, width=1)).to("meta")(
        torch.zeros(2, 3, side, side, device="meta")
    )
    expected = [(128, size, size) for size in map_sizes] + [(320, map_sizes[2], map_sizes[2])] * 2
    assert [features.shape[1:] for features in feature_maps] == expected
    model = PAPERS["mspf_dn"].method.architecture.build_model(make_arguments(side))
    assert len(model.priors) == 6 * sum(height * width for _, height, width in expected)


def test_pf_module_outputs_have_expected_receptive_fields():
    module, impulse = PfModule(32, 128).eval(), torch.zeros(1, 32, 9, 9)
    impulse[..., 4, 4] = 1
    receptive_field_areas = [
        (response != zero_response).any(dim=1).sum().item()
        for response, zero_response in zip(module(impulse), module(0 * impulse))
    ]
    assert receptive_field_areas == [7 * 7, 3 * 3, 5 * 5]


def test_mspf_dn_learning_rate_schedule_matches_paper():
    recipe = PAPERS["mspf_dn"].method
    rates = [
        recipe.learning_rate * recipe.schedule.compute_rate_factor(step / 10_000)
        for step in (0, 1000, 2000, 6000, 10_000)
    ]
    assert rates == pytest.approx([0.0133, 0.02665, 0.04, 0.0204, 0.0008])
    (optimiser,) = recipe.schedule.create_optimiser(nn.Linear(1, 1)).torch_optimisers
    assert isinstance(optimiser, torch.optim.SGD) and optimiser.defaults["momentum"] == 0.9


def test_rcf_projects_13_convolutions_and_initially_averages_side_outputs():
    network = rcf.Rcf(make_arguments())
    *side_outputs, fused = network(torch.randn(2, 3, 32, 64))
    assert [output.shape for output in side_outputs] == [(2, 1, 32, 64)] * 5
    assert [len(stage.taps) for stage in network.stages] == [2, 2, 3, 3, 3]
    torch.testing.assert_close(fused, sum(side_outputs) / 5 + network.fuse.bias)


def test_edge_channel_is_zero_on_defect_and_attenuates_background():
    network_input = rcf.append_edge_channel(torch.ones(1, 3, 1, 2), torch.tensor([[[[30.0, -30.0]]]]))
    assert network_input[0, :, 0].T.tolist() == [[1, 1, 1, 0], [0.5, 0.5, 0.5, 1]]


def test_edge_targets_contain_only_edges_inside_defect_boxes():
    crop = make_crop((8, 8, 24, 24))
    crop.pixels[:, 16:] = 255
    (edge_targets,) = rcf.build_edge_targets(
        to_input_tensor(crop.pixels[None]), GroundTruth.from_crops([crop])
    ).numpy()
    assert np.argwhere(edge_targets == 1).tolist() == [[row, 15] for row in range(8, 24)]
    assert (edge_targets == 0).sum() == 64**2 - 16**2
    zero_logits = [torch.zeros(1, 1, 64, 64)] * 6
    assert rcf.compute_edge_loss(zero_logits, torch.tensor(edge_targets)[None]).item() == pytest.approx(
        2.1 * math.log(2), 1e-4
    )


def test_region_pooling_matches_roi_align():
    features = torch.randn(2, 5, 9, 12)
    xyxy = torch.tensor([[[0, 0, 12, 9], [1.3, 2.2, 4.1, 8.0]], [[5, 5, 6, 6], [0.2, 3, 11, 4.5]]])
    expected = roi_align(features, list(xyxy), 7, sampling_ratio=1, aligned=True)
    torch.testing.assert_close(faster_rcnn.pool_regions(features, xyxy), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("object_count", [3, 150])
def test_proposals_match_nms_and_have_fixed_count(object_count):
    corners = 100 * torch.arange(object_count).repeat_interleave(3)[:, None] + 2 * torch.rand(
        3 * object_count, 2
    )
    anchors, objectness = torch.cat([corners, corners + 50], dim=1), torch.randn(3 * object_count)
    (proposals,) = faster_rcnn.select_proposals(
        objectness[None], torch.zeros(1, 3 * object_count, 4), anchors
    )
    expected = anchors[nms(anchors, objectness, 0.7)][: faster_rcnn.PROPOSAL_COUNT]
    assert len(proposals) == faster_rcnn.PROPOSAL_COUNT
    torch.testing.assert_close(proposals[: len(expected)], expected)


def test_yolov5s_parameter_count_matches_published_value():
    model = yolo.Yolo().build_model(make_arguments(640, width=1, class_count=80))
    assert sum(parameter.numel() for parameter in model.parameters()) == 7_235_389


def test_spatial_pyramid_pooling_has_kernel_sizes_5_9_and_13():
    features = torch.randn(1, 4, 16, 16)
    for pooled, side in zip(SpatialPyramidPooling(8).pools(features), (1, 5, 9, 13)):
        assert pooled.equal(functional.max_pool2d(features, side, 1, side // 2))


@pytest.mark.parametrize(
    ("weights", "expected"), [((1, 3, -2), 70 / (4 + 1e-5)), ((1e-5, 0, 0), 5), ((-1, -1, 0), 0)]
)
def test_weighted_fusion_normalises_non_negative_weights(weights, expected):
    fusion = WeightedFusion(3, 8)
    fusion.mix, fusion.weights = nn.Identity(), nn.Parameter(torch.tensor(weights).float())
    assert fusion(*torch.tensor([10.0, 20.0, 1000.0])).item() == pytest.approx(expected)


def test_bifpn_layer_fuses_top_down_bottom_up_and_skip_paths():
    layer = BiFpnLayer(8)
    for fusion in layer.children():
        fusion.mix = nn.Identity()
    feature_maps = [
        torch.full((1, 1, side, side), value) for side, value in ((4, 12.0), (2, 24.0), (1, 48.0))
    ]
    # Top-down middle: 36. Fine: (12 + 36) / 2. Middle: (24 + 36 + 24) / 3. Coarse: (48 + 28) / 2.
    assert [output.mean().item() for output in layer(feature_maps)] == pytest.approx([24, 28, 38], rel=1e-4)
    assert [
        len(find_layers(recipe.architecture.build_model(make_arguments()), BiFpnLayer))
        for recipe in (PAPERS["yolov5_bifpn"].method, PAPERS["yolov5_bifpn"].baseline)
    ] == [3, 0]


@pytest.mark.parametrize(("outlier_count", "keeps_defaults"), [(2, True), (3, False)])
def test_anchors_are_refitted_only_below_98_percent_recall(outlier_count, keeps_defaults):
    sizes_wh = np.float32([(40, 40)] * (100 - outlier_count) + [(600, 6)] * outlier_count)
    assert (
        priors.compute_best_possible_recall(yolo.DEFAULT_ANCHORS_WH, sizes_wh) == (100 - outlier_count) / 100
    )
    anchors = priors.fit_anchors(yolo.DEFAULT_ANCHORS_WH, sizes_wh)
    assert np.array_equal(anchors, yolo.DEFAULT_ANCHORS_WH) == keeps_defaults
    assert keeps_defaults or priors.compute_best_possible_recall(anchors, sizes_wh) == 1


def test_evolved_anchors_converge_to_box_sizes():
    sizes_wh, initial_wh = np.float32([(10, 80), (200, 30)] * 5), np.float32([(20, 50), (120, 50)])
    assert priors.compute_anchor_fitness(initial_wh, sizes_wh) == pytest.approx((0.5 + 0.6) / 2)
    np.testing.assert_allclose(priors.evolve_anchors(initial_wh, sizes_wh), sizes_wh[:2], rtol=0.03)


def test_object_is_assigned_to_similar_anchors_in_three_nearest_cells():
    anchors = priors.tile_priors(torch.tensor([[16.0, 16], [4, 16]]), torch.zeros(1, 1, 8, 8), 8)
    (is_positive,), _ = yolo.assign_anchors(
        anchors, torch.full((len(anchors), 1), 8), GroundTruth.from_crops([make_crop((12, 15, 32, 35))])
    )
    assert anchors[is_positive].tolist() == [[20, 20, 16, 16], [20, 28, 16, 16], [28, 28, 16, 16]]


def test_yolo_loss_matches_closed_form_with_label_smoothing():
    model = yolo.Yolo(label_smoothing=0.1).build_model(make_arguments())
    anchors = torch.tensor([[20.0, 20, 16, 16]] * 3)
    strides = torch.tensor([[8], [16], [32]])
    anchor_shifts = torch.tensor([[0, 0, 0, 0], [99, 0, 0, 0], [99, 0, 0, 0]])
    logits = torch.tensor([[[0.5, 0.8, 0.3], [1e-9, 0.5, 0.5], [1e-9, 0.5, 0.5]]]).logit()
    model.run_head = lambda _: (
        logits,
        box_convert(anchors, "cxcywh", "xyxy")[None],
        anchors + anchor_shifts,
        strides,
    )

    iou = 16 * 8 / (16 * 16 + 20 * 8 - 16 * 8)
    aspect_term = 4 / math.pi**2 * (math.atan(20 / 8) - math.pi / 4) ** 2
    ciou_loss = 1 - iou + 2**2 / (20**2 + 16**2) + aspect_term**2 / (1 - iou + aspect_term)
    class_loss = (
        -(0.95 * math.log(0.8) + 0.05 * math.log(0.2) + 0.05 * math.log(0.3) + 0.95 * math.log(0.7)) / 2
    )
    loss = model.compute_loss(torch.zeros(1), GroundTruth.from_crops([make_crop((12, 16, 32, 24))]))
    assert loss.item() == pytest.approx(0.05 * ciou_loss + 0.1 * class_loss + 4 * math.log(2), abs=1e-5)


def test_diou_matches_torchvision():
    xyxy = torch.rand(20, 2, 2).mul(50).cumsum(dim=1).flatten(1)
    np.testing.assert_allclose(
        boxes.compute_diou(xyxy.numpy(), xyxy.numpy()), distance_box_iou(xyxy, xyxy), atol=1e-5
    )
