"""What the shipped runs show in each figure, for the gallery. Read these again whenever the records change."""

_AT_LAPTOP_SCALE = {
    "api_fig03": "The steps and the accuracy both rise with AGRR over the whole range of ε, as the paper found.",
    "api_fig04": "API is ahead of GPM, but on Split CIFAR-100 its lead does not grow along the stream and TRGP's is "
    "mostly larger, which is not what the paper found.",
    "api_fig05": "DualGPM's store turns and falls as in the paper, but API ends above GPM, which is the opposite: "
    "Eq. 11 adds the same few channels however wide a layer is, and they make this narrow network a third larger.",
    "api_fig06": "Accuracy and memory both rise with ρ and with K, as the paper found, but for dips that one seed can "
    "give by chance.",
    "api_fig07": "API keeps less than GPM on 5-Datasets, as in the paper, but over twenty tasks these narrow networks "
    "grow so much that it keeps far more, which on Mini-ImageNet is the opposite of the paper.",
    "api_fig08": "DualGPM stores fewer vectors than GPM in every layer shown, as the paper found, though API's new "
    "channels can lift a narrow layer above GPM again.",
    "api_fig09": "API trains a little more slowly than GPM, no more slowly than TRGP but for noise, and several times "
    "as fast as FS-DGPM, as the paper found.",
    "api_fig10": "Both measures fall, and API stays above GPM from task 2 on, as the paper found.",
    "api_fig11": "Task 3 repeats the pattern of task 2, as the paper found.",
    "sd_fig04": "A leak helps each new task, as the paper found, but here it must be far larger than the paper's to "
    "be seen, and then it costs more than it gains.",
    "sd_fig05": "Every line lies far above 1, as the paper found, though a random gradient would give a part of that.",
    "sd_fig06": "SD protects fewer directions and ends more accurate, as in the paper, but on CIFAR-100 it forgets "
    "more than GPM, which is the opposite: their stored BatchNorm statistics count any drift as forgetting.",
    "sd_fig07": "Each control ends about where SD does, with gaps smaller than those between seeds, so we do not "
    "see the paper's effect.",
    "sd_fig08": "Loosening I costs far more than loosening R, as the paper found, though only at values much looser "
    "than the paper's.",
}
_AT_PAPER_SCALE = {
    "api_fig04": "API leads DualGPM on most tasks, and by more on the later ones, as the paper found, but this is one "
    "pair of runs.",
    "api_fig05": "DualGPM's and API's stores both turn and end far below GPM's, as the paper found.",
    "api_fig07": "On CIFAR100-sup, which the paper does not draw, its widest layer is only a third protected, so "
    "DualGPM saves little and API keeps more than GPM.",
    "api_fig08": "DualGPM and API turn down in each layer once it is half protected, as the paper found.",
    "api_fig10": "Both measures fall, and API's AGRR stays above GPM's, as the paper found, but its steps are larger "
    "only on most tasks.",
    "sd_fig06": "SD protects fewer directions, as the paper found, but these two runs differ from task 1 on, so they "
    "say nothing about its gain.",
}
FINDINGS = {"laptop": _AT_LAPTOP_SCALE, "paper": _AT_PAPER_SCALE}
